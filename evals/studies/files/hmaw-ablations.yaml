title: What each part of the hierarchy adds
benchmarks: [atlas, fed, gsm8k, codenet, education]
teams:
  bare query: no-prompting
  whole: hierarchy
  no CEO: {kind: hierarchy, without: [ceo]}
  no Manager: {kind: hierarchy, without: [manager]}
  no skip to the Manager: {kind: hierarchy, skip_connections: [worker]}
  no skip to the Worker: {kind: hierarchy, skip_connections: [manager]}
  no skips: {kind: hierarchy, skip_connections: false}
test_rows: null
small:
  benchmarks: [education]
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
