version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable: [depguard, errorlint, lll, misspell, unconvert]
  settings:
    # The layers of docs/architecture.md. Of two prefixes that match an import, the longer one decides.
    depguard:
      rules:
        rawjson:
          list-mode: lax
          files: ["**/internal/rawjson/*.go", "!$test"]
          deny: &own [{pkg: holdfast.dev/holdfast, desc: it is not below this package}]
        managedfields:
          list-mode: lax
          files: ["**/internal/managedfields/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/internal/rawjson
        restore:
          list-mode: lax
          files: ["**/internal/restore/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/internal/managedfields
        query:
          list-mode: lax
          files: ["**/mutate/query/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/internal/rawjson
        policy:
          list-mode: lax
          files: ["**/mutate/policy/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/mutate/query
        admission:
          list-mode: lax
          files: ["**/internal/admission/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/mutate/policy
        ownership:
          list-mode: lax
          files: ["**/mutate/ownership/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/internal/managedfields
          - holdfast.dev/holdfast/internal/restore
        coverage:
          list-mode: lax
          files: ["**/mutate/coverage/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/internal/managedfields
          - holdfast.dev/holdfast/internal/restore
          - holdfast.dev/holdfast/mutate/query
          - holdfast.dev/holdfast/mutate/policy
        matchcond:
          list-mode: lax
          files: ["**/mutate/matchcond/**", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/internal/managedfields
          - holdfast.dev/holdfast/mutate/query
          - holdfast.dev/holdfast/mutate/policy
          - holdfast.dev/holdfast/mutate/ownership
          - holdfast.dev/holdfast/mutate/matchcond
        labelsync:
          list-mode: lax
          files: ["**/mutate/labelsync/**", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/internal/managedfields
          - holdfast.dev/holdfast/mutate/query
          - holdfast.dev/holdfast/mutate/policy
          - holdfast.dev/holdfast/mutate/labelsync
        mutate:
          list-mode: lax
          files: ["**/mutate/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/internal/admission
          - holdfast.dev/holdfast/internal/rawjson
          - holdfast.dev/holdfast/internal/managedfields
          - holdfast.dev/holdfast/internal/restore
          - holdfast.dev/holdfast/mutate/query
          - holdfast.dev/holdfast/mutate/policy
          - holdfast.dev/holdfast/mutate/coverage
          - holdfast.dev/holdfast/mutate/ownership
          - holdfast.dev/holdfast/mutate/labelsync
        webhook:
          list-mode: lax
          files: ["**/webhook/*.go", "!$test"]
          deny: *own
          allow:
          - holdfast.dev/holdfast/api
          - holdfast.dev/holdfast/certs
          - holdfast.dev/holdfast/internal/history
          - holdfast.dev/holdfast/mutate
        the-engine-is-pure:
          list-mode: lax
          files: ["**/mutate/**", "**/internal/managedfields/*", "**/internal/restore/*", "**/internal/admission/*", "!$test"]
          deny: [{pkg: k8s.io/client-go}, {pkg: sigs.k8s.io/controller-runtime}, {pkg: log}, {pkg: net/http}, {pkg: os}]
        the-view-of-the-cluster:
          list-mode: lax
          files: ["**/internal/**", "**/reconcile/**", "!**/internal/cli/**", "!$test"]
          deny: [{pkg: holdfast.dev/holdfast/webhook}, {pkg: holdfast.dev/holdfast/internal/cli}]
        only-cmd-reconciles:
          list-mode: lax
          files: ["**/internal/**", "!$test"]
          deny: [{pkg: holdfast.dev/holdfast/reconcile}, {pkg: holdfast.dev/holdfast/webhook}]
        only-rawjson-reads-raw-memory:
          list-mode: lax
          files: ["!**/internal/rawjson/*", "!$test", "!**/test/**"]
          deny: [{pkg: unsafe}, {pkg: github.com/tidwall/gjson}]
  exclusions:
    rules:
    # A row of a test's table reads best on one line, and a marker has to be one.
    - {linters: [lll], path: '(^|/)test/|_test\.go$'}
    - {linters: [lll], source: '// \+kubebuilder:'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
