# promtool test rules alerts.test.yml
# Each check lists every alert that is firing, so a false alarm fails it too.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: lag alerts after 5 minutes, once for all instances
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'chessboard_talent_sync_lag_seconds{job="talent-sync", instance="a"}', values: '0+60x20'}
      - {series: 'chessboard_talent_sync_lag_seconds{job="talent-sync", instance="b"}', values: '0+60x20'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="TalentSyncLagHigh", severity="warning"}', value: 1}

  - name: a hold conflict pages at once, and other dead letters get time to close
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_open_dead_letters{job="talent-sync", instance="a", code="CHESSBOARD_SYNC_HOLD_CONFLICT"}', values: '0 1 0x18'}
      - {series: 'talent_sync_open_dead_letters{job="talent-sync", instance="a", code="CHESSBOARD_SYNC_SCHEMA_MISMATCH"}', values: '0 1x19'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="TalentSyncHoldConflict", severity="page"}', value: 1}
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TalentSyncDeadLetters", severity="warning"}', value: 1}

  - name: no writer
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1 0x19'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TalentSyncDown", severity="page"}', value: 1}

  - name: a peer that stays away alerts once for all instances, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_absent_peers{job="talent-sync", instance="a"}', values: '0 1 0 1x17'}
      - {series: 'talent_sync_absent_peers{job="talent-sync", instance="b"}', values: '0 1 0 1x17'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TalentSyncPeerAbsent", severity="warning"}', value: 1}

  - name: no process to scrape
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1 stale'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TalentSyncDown", severity="page"}', value: 1}

  - name: an idle or paused job is healthy, and one that leaves records unread is not
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_last_commit_timestamp_seconds{job="talent-sync", instance="a"}', values: '0x20'}
      - {series: 'talent_sync_queued_changes{job="talent-sync", instance="a"}', values: '0x20'}
      - {series: 'talent_sync_unread_records{job="talent-sync", instance="a", topic="t", partition="0"}', values: '0x5 9x15'}
      - {series: 'talent_sync_paused{job="talent-sync", instance="a"}', values: '0x5 1x5 0x9'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TalentSyncNotCommitting", severity="page"}', value: 1}

  - name: PIN's changes are work too
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_last_commit_timestamp_seconds{job="talent-sync", instance="a"}', values: '0x20'}
      - {series: 'talent_sync_queued_changes{job="talent-sync", instance="a"}', values: '1x20'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TalentSyncNotCommitting", severity="page"}', value: 1}

  - name: a lock that PIN keeps
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_commit_blocked_seconds{job="talent-sync", instance="a"}', values: '0 5 65'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="TalentSyncCommitBlocked", severity="page"}', value: 1}

  - name: Kafka away
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_kafka_up{job="talent-sync", instance="a"}', values: '1 0x19'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TalentSyncKafkaDown", severity="page"}', value: 1}

  - name: topic problems
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_topic_problems{job="talent-sync", instance="a", kind="halted"}', values: '0 1 0x18'}
      - {series: 'talent_sync_topic_problems{job="talent-sync", instance="a", kind="missing"}', values: '1x20'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="TalentSyncPartitionHalted", severity="page"}', value: 1}
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TalentSyncTopicUnusable", severity="warning"}', value: 1}

  - name: the outbox
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x20'}
      - {series: 'talent_sync_outbox_age_seconds{job="talent-sync", instance="a"}', values: '0+60x20'}
      - {series: 'talent_sync_parked_messages{job="talent-sync", instance="a"}', values: '0x5 1x14'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="TalentSyncOutboxStuck", severity="page"}', value: 1}
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="TalentSyncOutboxStuck", severity="page"}', value: 1}
          - {labels: '{alertname="TalentSyncMessageParked", severity="warning"}', value: 1}

  - name: the handbook alerts on its backlog and on a burst of restores, and not for being quiet
    interval: 1m
    input_series:
      - {series: 'talent_sync_writer_up{job="talent-sync", instance="a"}', values: '1x40'}
      - {series: 'handbook_talent_sync_lag_seconds{job="talent-sync", instance="a"}', values: '86400+60x40'}
      - {series: 'handbook_sync_unread_records{job="talent-sync", instance="a"}', values: '0 3x39'}
      - {series: 'handbook_sync_auto_restores_total{job="talent-sync", instance="a"}', values: '0 1x19 9x19'}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples:
          - {labels: '{alertname="TalentSyncHandbookBehind", severity="warning"}', value: 1}
          - {labels: '{alertname="TalentSyncAutoRestores", severity="warning"}', value: 1}
