title: Hierarchies of one to six layers
benchmarks: [education]
teams:
  bare query: no-prompting
  hierarchy: hierarchy
sizes: [1, 2, 3, 4, 5, 6]
test_rows: null
small:
  benchmarks: [education]
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
