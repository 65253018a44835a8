# Prometheus alert rules for lowtide. operations.md says what to do about each.
#
# Most need Store.RunMetrics. All need go-metrics' Prometheus sink with EnableHostname off and no
# ServiceName. If you set one, put it and an underscore before each metric's name.
groups:
  - name: lowtide
    rules:
      - alert: LowtideWritesStopped
        expr: raft_lowtide_failed == 1
        labels: {severity: page}
        annotations:
          summary: A write or a flush failed, and writes are stopped.
      # The counter starts with the process, and a repair needs a restart. With increase(), damage
      # that is read before the first scrape would go unseen.
      - alert: LowtideDamageRead
        expr: raft_lowtide_corruptReads > 0
        labels: {severity: page}
        annotations:
          summary: A read found a damaged entry.
      - alert: LowtideCheckFailed
        expr: raft_lowtide_verifyFailed == 1
        labels: {severity: page}
        annotations:
          summary: The background check found damage, or could not read the store.
      - alert: LowtideDiskFull
        expr: raft_lowtide_noSpace == 1
        labels: {severity: page}
        annotations:
          summary: The disk is full, and appends fail.
      - alert: LowtideDiskHangs
        expr: raft_lowtide_writeInProgress > 5000
        labels: {severity: page}
        annotations:
          summary: A write or a flush has taken over 5 seconds, and is not done.
      - alert: LowtideDiskFilling
        expr: predict_linear(raft_lowtide_freeDiskBytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: At this rate the disk is full within 6 hours.
      - alert: LowtideCeilingUnmet
        expr: raft_lowtide_ceilingUnmet == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The log is over a ceiling.
      - alert: LowtideCleaningFails
        expr: raft_lowtide_passFailed == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Cleaning fails, so space may not come back.
      - alert: LowtideSnapshotFails
        expr: raft_lowtide_snapshotFailed == 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Raft fails to take the snapshot that a ceiling needs.
      - alert: LowtideMarkStuck
        expr: delta(raft_lowtide_markLag[1h]) > 0 and changes(raft_lowtide_effectiveMark[1h]) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: A hold or a floor keeps more and more of the log.
      - alert: LowtideLogKept
        expr: delta(raft_lowtide_keptEntries[1h]) > 0 and resets(raft_lowtide_keptEntries[1h]) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.by }} keeps more and more of the log."
      # The sink forgets a counter that has stood still for a minute.
      - alert: LowtideSnapshotDamaged
        expr: max_over_time(raft_lowtide_unusableSnapshots[6h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: A snapshot is damaged, or cannot be read.
      - alert: LowtideGaugesMissing
        expr: raft_lowtide_storeLogs_count unless raft_lowtide_failed
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Store.RunMetrics is not running, so most of these rules cannot fire.
      - alert: LowtideHoldLost
        expr: raft_lowtide_lostHolds > 0
        labels: {severity: ticket}
        annotations:
          summary: A consumer missed entries.
      # Milliseconds: a tenth of raft's default HeartbeatTimeout.
      - alert: LowtideSlowFlushes
        expr: raft_lowtide_flush{quantile="0.99"} > 100
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The disk is slow to flush.
      # The backup job in setup.md writes this metric.
      - alert: LowtideBackupOld
        expr: time() - lowtide_backup_time_seconds > 3 * 3600
        labels: {severity: ticket}
        annotations:
          summary: The last good backup is over 3 hours old.
      - alert: LowtideTornWrite
        expr: raft_lowtide_droppedTailBytes > 0
        labels: {severity: note}
        annotations:
          summary: Open dropped a write that a crash had cut short.
