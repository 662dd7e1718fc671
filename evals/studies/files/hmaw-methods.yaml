# Liu et al., arXiv 2405.20252. Give several models to compare them: --model a,b. APE has its own file.
title: The hierarchy against other ways of prompting
benchmarks: [atlas, fed, gsm8k, codenet, education]
teams: [no-prompting, zero-shot-cot, rephrase-and-respond, meta-prompting, static-expert, dynamic-expert, multi-persona, hierarchy]
test_rows: null
small:
  benchmarks: [gsm8k, education]
  teams: [no-prompting, zero-shot-cot, hierarchy]
  test_rows: 5
  max_tokens: 192
  options: {guidance_tokens: 32}
