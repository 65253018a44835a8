# For "promtool test rules". In each case one node falls ill and one stays well. The alert
# must not fire too early, and then must fire for the ill one alone.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_failed{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_failed{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideWritesStopped, eval_time: 10m}
      - alertname: LowtideWritesStopped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: page}
            exp_annotations: {summary: "A write or a flush failed, and writes are stopped."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_corruptReads{instance="ill"}', values: _x11 3x200}
      - {series: 'raft_lowtide_corruptReads{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideDamageRead, eval_time: 10m}
      - alertname: LowtideDamageRead
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: page}
            exp_annotations: {summary: "A read found a damaged entry."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_verifyFailed{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_verifyFailed{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideCheckFailed, eval_time: 10m}
      - alertname: LowtideCheckFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: page}
            exp_annotations: {summary: "The background check found damage, or could not read the store."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_noSpace{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_noSpace{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideDiskFull, eval_time: 10m}
      - alertname: LowtideDiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: page}
            exp_annotations: {summary: "The disk is full, and appends fail."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_writeInProgress{instance="ill"}', values: 0x10 6000+60000x200}
      - {series: 'raft_lowtide_writeInProgress{instance="well"}', values: 40x210}
    alert_rule_test:
      - {alertname: LowtideDiskHangs, eval_time: 10m}
      - alertname: LowtideDiskHangs
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: page}
            exp_annotations: {summary: "A write or a flush has taken over 5 seconds, and is not done."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_freeDiskBytes{instance="ill"}', values: 3000-10x210}
      - {series: 'raft_lowtide_freeDiskBytes{instance="well"}', values: 9000-10x210}
    alert_rule_test:
      - {alertname: LowtideDiskFilling, eval_time: 30m}
      - alertname: LowtideDiskFilling
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "At this rate the disk is full within 6 hours."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_ceilingUnmet{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_ceilingUnmet{instance="well"}', values: 0x10 1x12 0x5 1x12 0x170}
    alert_rule_test:
      - {alertname: LowtideCeilingUnmet, eval_time: 25m}
      - alertname: LowtideCeilingUnmet
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "The log is over a ceiling."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_passFailed{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_passFailed{instance="well"}', values: 0x10 1x12 0x5 1x12 0x170}
    alert_rule_test:
      - {alertname: LowtideCleaningFails, eval_time: 25m}
      - alertname: LowtideCleaningFails
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "Cleaning fails, so space may not come back."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_snapshotFailed{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_snapshotFailed{instance="well"}', values: 0x10 1x12 0x5 1x12 0x170}
    alert_rule_test:
      - {alertname: LowtideSnapshotFails, eval_time: 25m}
      - alertname: LowtideSnapshotFails
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "Raft fails to take the snapshot that a ceiling needs."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_markLag{instance="ill"}', values: 0+100x210}
      - {series: 'raft_lowtide_markLag{instance="well"}', values: 0+100x210}
      - {series: 'raft_lowtide_effectiveMark{instance="ill"}', values: 500x210}
      - {series: 'raft_lowtide_effectiveMark{instance="well"}', values: 500+10x210}
    alert_rule_test:
      - {alertname: LowtideMarkStuck, eval_time: 60m}
      - alertname: LowtideMarkStuck
        eval_time: 90m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "A hold or a floor keeps more and more of the log."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_lostHolds{instance="ill"}', values: 0x10 1x200}
      - {series: 'raft_lowtide_lostHolds{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideHoldLost, eval_time: 10m}
      - alertname: LowtideHoldLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket}
            exp_annotations: {summary: "A consumer missed entries."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_flush{instance="ill", quantile="0.99"}', values: 2x10 150x200}
      - {series: 'raft_lowtide_flush{instance="well", quantile="0.99"}', values: 2x10 150x5 2x200}
    alert_rule_test:
      - {alertname: LowtideSlowFlushes, eval_time: 20m}
      - alertname: LowtideSlowFlushes
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: ill, severity: ticket, quantile: "0.99"}
            exp_annotations: {summary: "The disk is slow to flush."}
  - interval: 1m
    input_series:
      - {series: 'raft_lowtide_droppedTailBytes{instance="ill"}', values: 0x10 512x200}
      - {series: 'raft_lowtide_droppedTailBytes{instance="well"}', values: 0x210}
    alert_rule_test:
      - {alertname: LowtideTornWrite, eval_time: 10m}
      - alertname: LowtideTornWrite
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: ill, severity: note}
            exp_annotations: {summary: "Open dropped a write that a crash had cut short."}
