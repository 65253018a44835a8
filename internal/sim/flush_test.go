package sim_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/sim"
	"github.com/lowtide/lowtide/internal/vfs"
)

// omission says how leaving out a flush shows.
type omission struct {
	script string // finds it; empty if the flush is exempt
	// damage is set for a flush that only serves to survive damage. Without it,
	// power cuts alone must find the violation.
	damage bool
}

var omissions = map[vfs.Flush]omission{
	vfs.FlushParent:      {script: "create"},
	vfs.FlushOpen:        {script: "unflushed-name"},
	vfs.FlushNewPair:     {script: "create"},
	vfs.FlushPairName:    {script: "create"},
	vfs.FlushFirstImage:  {script: "keys"},
	vfs.FlushSecondImage: {script: "keys"},
	vfs.FlushNewestImage: {script: "half-an-update"},
	vfs.FlushOlderImage:  {script: "half-an-update"},
	vfs.FlushSegmentName: {script: "create"},
	vfs.FlushReserveName: {script: "lost-reserve"},
	vfs.FlushReserve:     {script: "unflushed-reserve"},
	vfs.FlushCommit:      {script: "create"},
	vfs.FlushFirstWrite:  {script: "create"},
	vfs.FlushRecovery:    {script: "failed-writes"},
	vfs.FlushErase:       {script: "erase"},
	vfs.FlushFill:        {}, // for speed
}

func TestEveryFlushIsListed(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("..", "vfs", "flush.go"), nil, 0)
	require.NoError(t, err)
	var declared []vfs.Flush
	for node := range ast.Preorder(file) {
		if literal, ok := node.(*ast.BasicLit); ok {
			purpose, err := strconv.Unquote(literal.Value)
			require.NoError(t, err)
			declared = append(declared, vfs.Flush(purpose))
		}
	}
	require.ElementsMatch(t, declared, slices.Collect(maps.Keys(omissions)))
}

// This also shows that the simulator can fail.
func TestEveryFlushIsNeeded(t *testing.T) {
	if brief() {
		t.Skip("left to the full run")
	}
	const tries = 10
	for flush, o := range omissions {
		if o.script == "" {
			continue
		}
		t.Run(string(flush), func(t *testing.T) {
			t.Parallel()
			text := script(t, o.script)
			for seed := range uint64(tries) {
				result, violation := sim.Script(text, seed+1, sim.Config{Skip: flush, NoDamage: !o.damage})
				if violation == nil {
					continue
				}
				require.ErrorContains(t, violation, "the power fails")
				summary, _, _ := strings.Cut(violation.Error(), "\nafter:")
				t.Logf("try %d, state %d: %.200s", seed+1, result.States, summary)
				return
			}
			t.Errorf("%s found no violation without this flush", o.script)
		})
	}
}
