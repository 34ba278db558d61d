workflow:
  - {name: load, run: first_task.yaml}
  - {name: send, run: second_task.yaml, after: [load]}
