# Rows of a file as nested JSON, in batches.
#   levada run rest-send.yaml -p api=https://HOST
steps:
  - read: csv
    path: rest-contacts.csv
  - write: rest
    url: ${api}/contacts
    auth: {type: api_key, header: X-Api-Key, key: "${env:CRM_KEY}"}
    fields: [email, name, {name: city, path: address.city}, {name: postcode, path: address.zip}]
    batch_size: 250
    records: contacts
    idempotency_header: Idempotency-Key
