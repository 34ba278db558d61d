# New charges; a later change, such as a refund, does not move `created`.
# The token of each page is the id of its last record.
#   levada run rest-stripe.yaml -p api=https://api.stripe.com
steps:
  - name: charges
    read: rest
    url: ${api}/v1/charges
    auth: {type: bearer, token: "${env:STRIPE_KEY}"}
    records: data
    paginate:
      type: cursor
      cursor_path: data[-1].id
      cursor_param: starting_after
      has_more_path: has_more
      size: 100
      size_param: limit
    incremental: {field: created, param: "created[gte]"}
    types: {created: {type: timestamp, format: unix}, metadata: json}
  - write: sql
    url: sqlite:///stripe.db
    mode: upsert
    keys: [id]
