# After Smit et al.: debaters are told how often to agree.
title: Debate by level of agreement
benchmarks: [medqa, ciar]
teams:
  told to disagree: debate
  agree 0%: {kind: debate, agreement: 0}
  agree 10%: {kind: debate, agreement: 10}
  agree 30%: {kind: debate, agreement: 30}
  agree 50%: {kind: debate, agreement: 50}
  agree 70%: {kind: debate, agreement: 70}
  agree 90%: {kind: debate, agreement: 90}
  agree 100%: {kind: debate, agreement: 100}
test_rows: null
small:
  benchmarks: [ciar]
  teams: {told to disagree: debate, agree 10%: {kind: debate, agreement: 10}, agree 90%: {kind: debate, agreement: 90}}
  options: {rounds: 1}
  test_rows: 4
  max_tokens: 128
