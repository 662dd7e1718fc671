site_name: hmaw
docs_dir: ../docs
site_dir: ../site
theme: {name: readthedocs, highlightjs: false}
extra_css: [manual.css]
strict: true
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [!ENV HMAW_UNPACKED]  # .ci/manual unpacks the wheel, where evals/ and optimizers/ sit inside hmaw/.
          options: {show_root_heading: true, show_source: false, merge_init_into_class: true, docstring_options: {warnings: false}}
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/explain.md
      - guides/desk.md
      - guides/long-prompt.md
      - guides/classify.md
      - guides/extract.md
      - guides/conversations.md
      - guides/other-programs.md
      - guides/team-or-one.md
      - guides/cut-cost.md
      - guides/living.md
      - guides/ci.md
      - guides/deploy.md
  - Building: [teams.md, agents.md, models.md, bridges.md, workshop.md]
  - Scoring: [data.md, evaluation.md, judge.md, benchmarks.md, code-benchmarks.md, sandbox.md, studies.md]
  - Optimising: [optimizers.md, confirmation.md, own-optimizer.md]
  - Shipping: [team-files.md, serving.md, export.md, tracking.md, privacy.md, formats.md]
  - Interfaces: [cli.md, api.md]
  - The project: [results.md, performance.md, architecture.md, CHANGELOG.md]
