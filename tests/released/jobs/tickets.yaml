steps:
  - read: rest
    url: http://<api>/tickets
    auth:
      type: oauth2
      token_url: http://<api>/token
      client_id: loader
      refresh_token: ${env:FIRST_REFRESH_TOKEN}
    incremental: {field: updated_at, param: since}
  - {write: sql, connection: shop, table: tickets, mode: append}
