site_name: featpress
site_dir: build/docs
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
validation:
  links:
    not_found: info # Pages link to source files too; tests/test_docs.py checks every link.
