concurrency: 1
workflow:
  - {name: big, run: session.yaml, retries: 1}
  - name: regions
    run: region_export.yaml
    for_each: {items: [north, south], as: region}
    after: [big]
    when: big.status = 'succeeded' AND big.written > 0
  - {name: alert, run: mapping.json, after: [big], when: big.status = 'failed'}
