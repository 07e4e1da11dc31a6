min_item_support: 10
min_user_sessions: 2
split: last_session
train_targets: last
test_targets: last
