version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point down the diagram in docs/architecture.md. None of these can
    # import package lowtide or what lies above it, since that would be a cycle.
    depguard:
      rules:
        leaves:
          files:
            - "!$test"
            - "**/{index,segment,confdb,allocator}/*.go"
            - "**/internal/{errs,format,meta,metrics,storedir,vfs}/*.go"
          deny:
            - pkg: github.com/lowtide/lowtide/internal/logstate
            - pkg: github.com/lowtide/lowtide/internal/journal
            - pkg: github.com/lowtide/lowtide/internal/cleaner
            - pkg: github.com/lowtide/lowtide/internal/retention
            - pkg: github.com/lowtide/lowtide/internal/replication
        logstate:
          files: ["!$test", "**/internal/logstate/*.go"]
          deny:
            - pkg: github.com/lowtide/lowtide/internal/journal
            - pkg: github.com/lowtide/lowtide/internal/cleaner
            - pkg: github.com/lowtide/lowtide/internal/retention
            - pkg: github.com/lowtide/lowtide/internal/replication
        journal:
          files: ["!$test", "**/internal/journal/*.go"]
          deny:
            - pkg: github.com/lowtide/lowtide/internal/cleaner
            - pkg: github.com/lowtide/lowtide/internal/retention
            - pkg: github.com/lowtide/lowtide/internal/replication
        cleaner:
          files: ["!$test", "**/internal/cleaner/*.go"]
          deny:
            - pkg: github.com/lowtide/lowtide/internal/retention
            - pkg: github.com/lowtide/lowtide/internal/replication
        keyless:
          files: ["!$test", "**/{index,segment,allocator}/*.go", "**/internal/{logstate,journal,cleaner,retention,replication,meta}/*.go"]
          deny:
            - {pkg: github.com/lowtide/lowtide/internal/seal, desc: only the engine and the tools see keys}
        retention:
          files: ["!$test", "**/internal/retention/*.go"]
          deny:
            - pkg: github.com/lowtide/lowtide/internal/replication
        product:
          files: ["!$test", "!**/internal/testkit/**", "!**/raft_test/**"]
          deny:
            - {pkg: github.com/lowtide/lowtide/internal/testkit, desc: it is only for tests}
  exclusions:
    presets:
      - std-error-handling # Close of a file that was only read, and printing

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/lowtide/lowtide

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
