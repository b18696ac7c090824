site_name: gemmladder
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [tools/manual_links.py]
not_in_nav: /source/
extra_css: [manual.css]
extra_javascript: [manual.js]
plugins:
  - search:
      separator: '[\s(),=]+' # not dashes, so that a flag is one word
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
  navigation_depth: 2

nav:
  - Contents: README.md
  - Overview: overview.md
  - Students:
      - students/tutorial.md
      - students/cpu.md
      - students/gpu.md
      - students/npu.md
      - students/nki-guide.md
      - students/pictures.md
      - students/report.md
      - students/ladder-cpu.md
      - students/ladder-gpu.md
      - students/ladder-npu.md
      - students/patterns.md
      - students/cpp.md
      - students/triton.md
      - students/python.md
      - students/operations.md
  - Staff:
      - staff/tutorial.md
      - staff/assignment.md
      - staff/course.md
      - staff/gradebook.md
  - Reference:
      - reference/commands.md
      - reference/glossary.md
      - reference/gpu-emulator.md
      - reference/nki-emulator.md
      - reference/nki-current.md
      - reference/internals.md
      - changelog.md
      - contributing.md
  - Methods:
      - methods/checking.md
      - methods/error-bounds.md
      - methods/timing.md
      - methods/gpu-timing.md
      - methods/npu-timing.md
