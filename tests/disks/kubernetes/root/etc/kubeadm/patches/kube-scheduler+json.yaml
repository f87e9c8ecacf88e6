# Under emulation it can miss the ten seconds in which a leader must renew its lease, and then exits.
- { op: add, path: /spec/containers/0/command/-, value: --leader-elect=false }
