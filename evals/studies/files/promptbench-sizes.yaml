# Bai and Shi, arXiv 2606.23664.
title: Gains from optimising, by team size
benchmarks: [hotpotqa, livecodebench]
teams: [independent, sequential, centralized, decentralized]
sizes: [2, 4, 8, 10]
optimizers:
  MAS-GEPA: {kind: gepa, preset: paper, confirm_rows: 0}
no_thinking: true
options: {shared: true}  # Replicas have one instruction, as in the authors' code.
small:
  benchmarks: [banking77]
  teams: [independent]
  sizes: [2, 4]
  optimizers: {MAS-GEPA: {kind: gepa, max_calls: 150}}
  train_rows: 24
  test_rows: 12
  max_tokens: 96
