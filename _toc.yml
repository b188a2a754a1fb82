format: jb-book
root: book/intro
parts:
  - caption: Foundations
    chapters:
      - file: book/data-and-evaluation
      - file: book/matrix-factorization
  - caption: The papers
    chapters:
      - file: book/deepconn
      - file: book/deep-frr
      - file: book/genre-dnn
      - file: book/deepfm
  - caption: What to use
    chapters:
      - file: book/beyond-the-papers
      - file: book/what-works
      - file: book/your-own-data
  - caption: Reference
    chapters:
      - file: book/reference/glossary
      - file: book/reference/running
      - file: book/reference/data
      - file: book/reference/using
        sections:
          - file: book/reference/networks
          - file: book/reference/review-models
          - file: book/reference/genre-model
          - file: book/reference/topic-models
          - file: book/reference/bayesian-model
      - file: book/reference/api
      - file: book/reference/speed
      - file: book/references
