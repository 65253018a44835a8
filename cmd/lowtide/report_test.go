package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/offline"
)

// fill gives each exported part of v a value, or leaves it zero, at random.
func fill(random *rand.Rand, v reflect.Value) {
	words := []string{"off", "voter", "term", "export", "lowtide", "raft-boltdb", "raft-wal", "backup", hostile}
	neverNil := []reflect.Type{reflect.TypeFor[*offline.Snapshots](), reflect.TypeFor[*offline.Damage]()}
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(random, v.Field(i))
		}
	case !v.CanSet(), !slices.Contains(neverNil, v.Type()) && random.IntN(3) == 0:
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(random, v.Elem())
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		if v.Kind() == reflect.Slice {
			n := 1 + random.IntN(2)
			if v.Type().Elem() == reflect.TypeFor[offline.Key]() {
				n *= 30 // info cuts a long list short
			}
			v.Set(reflect.MakeSlice(v.Type(), n, n))
		}
		for i := range v.Len() {
			fill(random, v.Index(i))
		}
	case v.Kind() == reflect.String:
		v.SetString(words[random.IntN(len(words))])
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(random.Int64N(100))
	case v.CanUint():
		v.SetUint(random.Uint64N(100))
	}
}

// The compiler does not check a template's fields, and some branches show only in an outage.
func TestEveryReportPrintsWhateverItHolds(t *testing.T) {
	raw := regexp.MustCompile(`[\x00-\x09\x0b-\x1f\x{9b}\x{202e}]|\\t|<nil>|<no value>|\n\n\n`)
	for layout, report := range map[string]any{
		infoText: offline.Info{}, diffText: diffReport{}, hashText: hashReport{}, releaseText: releaseReport{},
		verifyText: verifyReport{}, verifyBackupText: verifyBackupReport{}, repairText: repairReport{},
		noRepairText: repairReport{}, recoverText: recoverReport{}, restoreText: restoreReport{},
		readdressText: readdressReport{}, backupText: backupReport{}, extractText: extractReport{},
		migrateText: migrateReport{}, benchText: benchReport{},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		for range 200 {
			r := reflect.New(reflect.TypeOf(report)).Elem()
			fill(random, r)
			text, err := (&app{options: options{files: offline.Files{FS: disk}, given: func(string) bool { return true }}}).render(layout, r.Interface())
			require.NoError(t, err, "%T", report)
			require.NotRegexp(t, raw, text)
		}
	}
}

func TestEscapingKeepsTextAndHidesTheRest(t *testing.T) {
	const text = "é\ufffd𝟏 " + hostile + "\x7f\U000e0001"
	assert.Equal(t, "é\ufffd𝟏 "+`\x1b[2J\u009b2J\u202e`+"\n"+`\x7f\U000e0001\xff`, escape(text+"\xff", "\n", goEscape))

	encoded, err := json.Marshal(name(text + "\xff"))
	require.NoError(t, err)
	escaped := escape(string(encoded), "", jsonEscape)
	assert.Contains(t, escaped, `\u009b2J\u202e\n\u007f\udb40\udc01`)
	var decoded string
	require.NoError(t, json.Unmarshal([]byte(escaped), &decoded))
	assert.Equal(t, text+`\xff`, decoded)
}

// addFields notes the path of every field in decoded JSON.
func addFields(fields map[string]bool, path string, value any) {
	switch v := value.(type) {
	case object:
		for field, inner := range v {
			fields[path+field] = true
			addFields(fields, path+field+".", inner)
		}
	case []any:
		for _, item := range v {
			addFields(fields, path, item)
		}
	}
}

// Scripts rely on these names, many of which come from the types of package offline.
func TestReportsKeepTheirJSONFields(t *testing.T) {
	var got strings.Builder
	for _, report := range []any{
		offline.Info{}, diffReport{}, hashReport{}, verifyReport{}, verifyBackupReport{}, repairReport{}, peersReport{},
		releaseReport{}, backupReport{}, extractReport{}, restoreReport{}, recoverReport{}, readdressReport{},
		migrateReport{}, benchReport{},
	} {
		random, fields := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for range 200 {
			r := reflect.New(reflect.TypeOf(report)).Elem()
			fill(random, r)
			encoded, err := json.Marshal(r.Interface())
			require.NoError(t, err)
			var decoded object
			require.NoError(t, json.Unmarshal(encoded, &decoded))
			addFields(fields, "", decoded)
		}
		fmt.Fprintf(&got, "%T: %s\n", report, strings.Join(slices.Sorted(maps.Keys(fields)), " "))
	}
	want, err := os.ReadFile("testdata/json-fields.txt")
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(string(want)), strings.Fields(got.String()))
}
