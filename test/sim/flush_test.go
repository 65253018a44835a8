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

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/test/sim"
)

const exempt = ""

// omissions names the script that shows each flush to be needed. Power cuts are
// enough for all of them, with no damage afterwards.
var omissions = map[vfs.Flush]string{
	format.FlushParent:      "create",
	format.FlushOpen:        "unflushed-name",
	format.FlushNewPair:     "create",
	format.FlushPairName:    "create",
	format.FlushFirstImage:  "keys",
	format.FlushSecondImage: "keys-single",
	format.FlushNewestImage: "half-an-update",
	format.FlushOlderImage:  "half-an-update",
	format.FlushValues:      "values",
	format.FlushNewValues:   "values",
	format.FlushValuesName:  "values",
	format.FlushSegmentName: "create",
	format.FlushReserveName: "lost-reserve",
	format.FlushReserve:     "unflushed-reserve",
	format.FlushCommit:      "create",
	format.FlushFirstWrite:  "create",
	format.FlushRecovery:    "failed-writes",
	format.FlushErase:       "erase",
	format.FlushFill:        exempt, // for speed
}

func TestEveryFlushIsListed(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join("..", "..", "internal", "format", "flush.go"), nil, 0)
	require.NoError(t, err)
	var declared []vfs.Flush
	for node := range ast.Preorder(file) {
		if constant, ok := node.(*ast.ValueSpec); ok {
			purpose, err := strconv.Unquote(constant.Values[0].(*ast.BasicLit).Value)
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
	for flush, name := range omissions {
		if name == exempt {
			continue
		}
		t.Run(string(flush), func(t *testing.T) {
			t.Parallel()
			text := script(t, name)
			for seed := range uint64(tries) {
				result, violation := sim.Script(text, seed+1, sim.Config{Skip: flush, NoDamage: true})
				if violation == nil {
					continue
				}
				require.ErrorContains(t, violation, "the power fails")
				summary, _, _ := strings.Cut(violation.Error(), "\nafter:")
				t.Logf("try %d, state %d: %.200s", seed+1, result.States, summary)
				return
			}
			t.Errorf("%s found no violation without this flush", name)
		})
	}
}
