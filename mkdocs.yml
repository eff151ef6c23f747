site_name: mpi-minimax
site_description: Decentralized minimax optimization over MPI
site_dir: build/site
use_directory_urls: false  # so that the built pages also open from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]
extra_css: [manual.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

not_in_nav: figures/*.md
nav:
  - Start: index.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/own-method.md
      - tutorials/five-hospitals.md
  - How-tos:
      - how-to/slurm.md
      - how-to/several-hosts.md
      - how-to/large-files.md
      - how-to/resume.md
      - how-to/read-results.md
      - how-to/sweeps.md
      - how-to/write-a-method.md
      - how-to/own-problem.md
      - how-to/pytorch.md
      - how-to/raw-tables.md
      - how-to/predict.md
      - how-to/notebooks.md
  - Explanations:
      - explanations/methods.md
      - explanations/auto.md
      - explanations/problems.md
      - explanations/networks.md
      - explanations/same-bits.md
      - explanations/preparing.md
      - explanations/privacy.md
      - explanations/claims.md
      - explanations/standings.md
      - performance.md
  - Reference:
      - reference/commands.md
      - reference/spec.md
      - reference/python.md
      - reference/torch.md
      - reference/codes.md
      - reference/limits.md
      - reference/input-files.md
      - reference/result-file.md
