package main

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

func newAddresses(o *outage) {
	o.startThree()
	o.write("before", 20)
	o.snapshot("n1") // its members are then only there, and the others' are in their logs
	o.write("after", 20)
	o.requireHealthy()
	o.stop(nodeIDs...)

	o.step("n2", 0, 0)
	old, err := os.ReadFile(filepath.Join(o.homes["n2"], "new-peers.json"))
	require.NoError(o.t, err)
	move := strings.NewReplacer("127.0.0.", "127.0.1.")
	for _, id := range nodeIDs {
		require.NoError(o.t, os.WriteFile(filepath.Join(o.homes[id], "new-peers.json"), []byte(move.Replace(string(old))), 0o600))
		require.Contains(o.t, o.step(id, 1, 0), "This node is done")
		o.addresses[id] = move.Replace(o.addresses[id])
	}
	for _, id := range nodeIDs {
		o.boot(id)
	}
	o.write("moved", 5)
}
