"""The databases that come with the plugin. They use only `levada_sql.database`."""
