# Prometheus alert rules. docs/runbook.md has an entry for each, under its name.
# Every process reports the same database, so the rules fold their instances together.
groups:
  - name: talent-sync
    rules:
      - alert: TalentSyncLagHigh
        expr: min without (instance) (chessboard_talent_sync_lag_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The newest event in the chessboard replica is over 5 minutes old

      # Reference data changes seldom, so the age of its newest event says nothing. Its backlog does.
      - alert: TalentSyncHandbookBehind
        expr: min without (instance) (handbook_sync_unread_records) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The handbook's topics have had unread records for 15 minutes

      - alert: TalentSyncAutoRestores
        expr: sum without (instance) (increase(handbook_sync_auto_restores_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Talent's events are restoring records that administrators have archived

      - alert: TalentSyncHoldConflict
        expr: max without (instance) (talent_sync_open_dead_letters{code="CHESSBOARD_SYNC_HOLD_CONFLICT"}) > 0
        labels: {severity: page}
        annotations:
          summary: Talent has sold a flat that PIN holds

      - alert: TalentSyncDeadLetters
        expr: max without (instance) (talent_sync_open_dead_letters{code!="CHESSBOARD_SYNC_HOLD_CONFLICT"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead letters are open with code {{ $labels.code }}"

      - alert: TalentSyncDown
        expr: max without (instance) (talent_sync_writer_up) == 0 or absent(talent_sync_writer_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No job is the writer of the database

      # A warning, as a standby may be writing. If none is, TalentSyncDown pages.
      - alert: TalentSyncPeerAbsent
        expr: max without (instance) (talent_sync_absent_peers) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A cluster is waiting for one of its processes; talent-sync status names it

      # An idle job commits nothing, so this asks for work that is left undone.
      - alert: TalentSyncNotCommitting
        expr: >
          time() - max without (instance) (talent_sync_last_commit_timestamp_seconds) > 120
          and (
            max without (instance) (talent_sync_queued_changes) > 0
            or (
              max without (instance, topic, partition) (talent_sync_unread_records) > 0
              and max without (instance) (talent_sync_paused) == 0
            )
          )
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The job has work and is not committing

      - alert: TalentSyncCommitBlocked
        expr: max without (instance) (talent_sync_commit_blocked_seconds) > 30
        labels: {severity: page}
        annotations:
          summary: A PIN transaction is holding up the job's commit; talent-sync status names it

      - alert: TalentSyncKafkaDown
        expr: max without (instance) (talent_sync_kafka_up) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The job cannot reach Kafka

      - alert: TalentSyncPartitionHalted
        expr: max without (instance) (talent_sync_topic_problems{kind="halted"}) > 0
        labels: {severity: page}
        annotations:
          summary: A partition is halted at a gap; talent-sync status names it

      - alert: TalentSyncTopicUnusable
        expr: max without (instance) (talent_sync_topic_problems{kind!="halted"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A topic is {{ $labels.kind }}; talent-sync status names it"

      - alert: TalentSyncOutboxStuck
        expr: max without (instance) (talent_sync_outbox_age_seconds) > 120
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Committed events have not been published for over 2 minutes

      - alert: TalentSyncMessageParked
        expr: max without (instance) (talent_sync_parked_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: The broker has refused an outgoing message for good
