title: The organisation that the hierarchy plays
benchmarks: [education]
teams:
  bare query: no-prompting
  company: {kind: hierarchy, setting: company}
  government: {kind: hierarchy, setting: government}
  university: {kind: hierarchy, setting: university}
  temple: {kind: hierarchy, setting: temple}
test_rows: null
small:
  benchmarks: [education]
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
