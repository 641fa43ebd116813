site_name: olearn_jax
theme: readthedocs
exclude_docs: "*.py"
nav:
  - Home: index.md
  - Learn:
      - Tutorial: tutorial.md
      - Concepts: concepts.md
      - Choosing a learner: choosing.md
      - Gallery: gallery.md
  - Run experiments:
      - Sweeps and scale: sweeps.md
      - Adversaries: adversaries.md
      - Experiments for a paper: experiments.md
      - Bandits: bandits.md
      - Changing worlds: changing.md
      - Games: games.md
  - Write a learner:
      - Writing and auditing a learner: writing.md
  - Combine forecasts:
      - Combining forecasts: combining.md
      - Long tables, quantiles and probabilities: forecast-layouts.md
      - Daily use: daily.md
  - Look something up:
      - Guarantees: guarantees.md
      - The command line: command-line.md
      - How a sweep runs: engines.md
      - GPUs: gpu.md
      - Benchmarks: benchmarks.md
      - Changelog: upgrading.md
  - API reference:
      - Notation: api/index.md
      - api/running.md
      - api/experts.md
      - api/convex.md
      - api/reductions.md
      - api/bandits.md
      - api/opponents.md
      - api/losses.md
      - api/forecasts.md
      - api/results.md
      - api/writing.md
  - Change the library:
      - Architecture: architecture.md
      - Contributing: contributing.md
hooks: [docs/formulas.py]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets: {base_path: !relative $config_dir, check_paths: true}
  - pymdownx.arithmatex: {generic: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            # A class gets its constructor when it is defined, which reading the source does not show.
            force_inspection: true
            merge_init_into_class: true
            extensions: [docs/inspection.py]
            show_bases: false
            show_root_heading: true
            show_source: false
            show_root_full_path: false
validation:
  anchors: warn
  omitted_files: warn
