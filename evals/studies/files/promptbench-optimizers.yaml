# Bai and Shi, arXiv 2606.23664.
title: The published optimisers beside hmaw's defaults
benchmarks: [hotpotqa, livecodebench, bfcl]
teams: [single, independent, sequential, centralized, decentralized]
optimizers:
  MAS-GEPA: {kind: gepa, preset: paper, confirm_rows: 0}
  MAS-MIPRO: {kind: mipro, preset: paper, confirm_rows: 0}
  default GEPA: gepa
  default MIPRO: mipro
no_thinking: true
options: {shared: true}  # Replicas have one instruction, as in the authors' code.
small:
  benchmarks: [banking77]
  teams: [single]
  optimizers: {GEPA: {kind: gepa, max_calls: 40}, MIPRO: {kind: mipro, max_calls: 40}}
  train_rows: 24
  test_rows: 12
  max_tokens: 96
