# After Smit et al., who compared these strategies.
title: Debate against Medprompt and self-consistency
benchmarks: [medqa, ciar, gpqa]
teams:
  one agent: single
  self-consistency: {kind: selfconsistency, size: 5}
  ensemble refinement: refinement
  Medprompt: medprompt
  society of minds: {kind: decentralized, size: 3}
  tit for tat: debate
  multi-persona: multi-persona
test_rows: null
small:
  benchmarks: [medqa]
  teams: {one agent: single, self-consistency: {kind: selfconsistency, size: 3}, Medprompt: {kind: medprompt, size: 3}, tit for tat: {kind: debate, rounds: 1}}
  train_rows: 8
  test_rows: 4
