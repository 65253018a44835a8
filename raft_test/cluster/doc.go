// Package cluster runs clusters of real raft nodes on a simulated network,
// simulated disks and the clock of testing/synctest. Its tests put them through
// seeded random schedules, and through scripts of known faults. A run checks that:
//
//  1. Every state machine applies the same sequence of writes.
//  2. No acknowledged write is lost.
//  3. Every node can start again, and raft does not panic.
//  4. Once the cluster is healed, every member catches up and has the same members,
//     with no restart and no further snapshot.
//  5. Committed, and a hold that is not lost, yield the committed entries and no others.
//  6. A leader with the wrapper commits nothing that its own disk lacks.
//
// The gravest breach is the run's outcome (outcome.go). Faults come from the schedule's
// steps (steps.go), and from a layer under raft that aims them at its calls (layer.go).
//
// A node is a machine, and a process is one life of it, from a start to a power
// cut. One goroutine, the test's, drives the cluster and owns the nodes. The
// ledger, the network, the journal and a process may be used from any goroutine.
//
// A seed fixes the nodes, the settings and the steps. It cannot fix raft's random
// timeouts or the order of goroutines, so a replay may take another course. That
// is why every run keeps a trace.
package cluster
