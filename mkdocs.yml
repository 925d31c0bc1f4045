site_name: fwmatrix
site_dir: build/site
theme: readthedocs
strict: true
exclude_docs: "*.py"
markdown_extensions: [pymdownx.superfences]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - install.md
  - tutorial.md
  - command-line.md
  - Matrices: [algebra.md, gradients.md, display.md, matrix-files.md, testing.md]
  - Text: [text-classifier.md, translation.md, generation.md, text-files.md]
  - Published models: [pretrained.md, few-labels.md, embedding.md, chat.md, conversations.md, serving.md, tuning.md, adapters.md, precision.md]
  - Your own models: [training.md, long-jobs.md, fivewin.md, keras.md]
  - Reference: [reference/fwmatrix.md, reference/nn.md, reference/transformer.md, file-format.md]
  - About: [benchmarks.md, development.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true # the docstrings of compiled modules are not in their stubs
            docstring_style: null
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            inherited_members: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
