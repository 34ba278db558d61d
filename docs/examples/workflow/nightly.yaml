params: {dateMin: 2026-03-01, dateMax: 2026-03-03}
workflow:
  - {name: load, run: load-day.yaml, for_each: days, retries: 2}
  - {name: big, run: big-sales.yaml}
  - name: publish
    run: publish.yaml
    after: [load]
    when: load.status = 'succeeded' AND load.written > 0
  - name: alert
    run: alert.yaml
    after: [load]
    when: load.status = 'failed'
    params: {message: "Sales from ${dateMin} to ${dateMax} did not load"}
