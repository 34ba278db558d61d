# Changed orders from an OData 4 service. @odata.nextLink is followed, and @odata.count checked.
#   levada run rest-odata.yaml -p api=https://HOST/odata -p login=https://HOST/oauth/token
steps:
  - name: orders
    read: rest
    url: ${api}/Orders
    auth:
      type: oauth2
      token_url: ${login}
      client_id: levada
      client_secret: ${env:ODATA_SECRET}
    query:
      $count: true
      $filter: Modified ge {since}
    records: value
    incremental: {field: Modified, param: $filter}
  - write: sql
    url: sqlite:///odata.db
    mode: upsert
    keys: [Id]
