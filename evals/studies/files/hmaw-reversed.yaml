title: The hierarchy upside down
benchmarks: [education]
teams:
  bare query: no-prompting
  CEO first: hierarchy
  Worker first: {kind: hierarchy, reverse: true}
test_rows: null
small:
  benchmarks: [education]
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
