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
    # Imports point down the diagram in docs/architecture.md. Any other import
    # that points up would be a cycle.
    depguard:
      rules:
        below-the-journal:
          files:
            - "!$test"
            - "**/{index,segment,confdb,allocator}/*.go"
            - "**/internal/{boltfile,errs,format,logstate,meta,metrics,seal,snapdir,storedir,vfs}/*.go"
          deny:
            - pkg: github.com/lowtide/lowtide/internal/journal
            - pkg: github.com/lowtide/lowtide/internal/replication
        below-replication:
          files: ["!$test", "**/internal/{ondisk,journal}/*.go"]
          deny:
            - pkg: github.com/lowtide/lowtide/internal/replication
        keyless:
          files: ["!$test", "**/{index,segment,allocator}/*.go", "**/internal/{logstate,journal,replication,meta}/*.go"]
          deny:
            - {pkg: github.com/lowtide/lowtide/internal/seal, desc: only ondisk and the layers above it see keys}
        product:
          files: ["!$test", "!**/internal/testkit/**", "!**/raft_test/**", "!**/test/{crowd,sim}/**"]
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
