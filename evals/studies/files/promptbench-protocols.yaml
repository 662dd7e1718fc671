# Bai and Shi, arXiv 2606.23664.
title: Gains from optimising, by protocol
benchmarks: [hotpotqa, livecodebench]
teams: [sequential, centralized, decentralized]
protocols: [freeform, semi-structured, structured]
optimizers:
  MAS-GEPA: {kind: gepa, preset: paper, confirm_rows: 0}
  MAS-MIPRO: {kind: mipro, preset: paper, confirm_rows: 0}
no_thinking: true
options: {shared: true}  # Replicas have one instruction, as in the authors' code.
small:
  benchmarks: [banking77]
  teams: [sequential]
  sizes: [2]
  optimizers: {MAS-GEPA: {kind: gepa, max_calls: 150}}
  train_rows: 24
  test_rows: 12
  max_tokens: 96
