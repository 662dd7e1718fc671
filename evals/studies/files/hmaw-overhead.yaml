# Run it with --concurrency 1 and a --store of its own, so that no query's time includes a wait for another.
title: The hierarchy's time and tokens
benchmarks: [atlas, fed, gsm8k, codenet, education]
teams: [no-prompting, hierarchy]
no_cache: true
small:
  benchmarks: [gsm8k]
  test_rows: 6
  max_tokens: 128
  options: {guidance_tokens: 32}
