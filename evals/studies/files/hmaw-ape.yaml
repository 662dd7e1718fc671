# The one method in HMAW's comparison that learns from rows, so it is scored on those that it did not see.
title: APE against the bare query
benchmarks: [atlas, fed, gsm8k, codenet, education]
teams: [no-prompting]
optimizers: [ape]
test_rows: null
small:
  benchmarks: [gsm8k]
  optimizers: {ape: {max_calls: 30}}
  train_rows: 12
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
