# Bai and Shi, arXiv 2606.23664.
title: Gains from optimising, by task
benchmarks: [gpqa, hotpotqa, math, livecodebench, apps, swebench, bfcl, toolhop, apibank]
teams: [single, independent, sequential, centralized, decentralized]
optimizers:
  MAS-GEPA: {kind: gepa, preset: paper, confirm_rows: 0}
no_thinking: true
options: {shared: true}  # Replicas have one instruction, as in the authors' code.
small:
  benchmarks: [banking77]
  teams: [single]
  optimizers: {MAS-GEPA: {kind: gepa, max_calls: 40}}
  train_rows: 24
  test_rows: 12
  max_tokens: 96
