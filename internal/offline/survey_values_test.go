package offline

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestAValuesFileThatTheWriterReplacesIsNoDamage(t *testing.T) {
	w, value := newWorld(t, 1), bytes.Repeat([]byte("v"), 20_000)
	require.NoError(t, w.store.Set([]byte("long"), value))
	replaced := false
	w.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if !replaced && op.Kind == simdisk.Open && strings.HasSuffix(op.Name, format.OddValuesName) {
			replaced = true
			require.NoError(t, w.store.Inside.Log.Meta().Scrub())
		}
		return simdisk.Fault{}
	})
	survey, err := w.surveyOn(w.disk, func(int64, int64) {})
	require.NoError(t, err)
	defer survey.Close()
	require.True(t, replaced)
	require.Empty(t, survey.Damage())
	keys := map[string][]byte{}
	require.NoError(t, survey.eachKey(func(key string, value []byte) error {
		keys[key] = value
		return nil
	}))
	require.Equal(t, value, keys["long"])
}
