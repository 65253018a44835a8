package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"

	"github.com/lowtide/lowtide/internal/offline"
)

var diffCommand = command{
	use: "diff PATH PATH", flags: "from to no-data key-file second-key-file", run: (*app).diff,
	short: "Find the first index at which two nodes' logs differ",
	long: `Find the first index at which two nodes' logs differ in term, type, data or
extensions, and exit with 3 if there is one. Only indexes that both logs have are
compared, since healthy nodes hold different ranges. For logs on two machines, see hash.

Either PATH may be a raft-boltdb file or a backup.
An encrypted store needs a key or --no-data.`,
}

type diffReport struct {
	Logs [2]diffLog `json:"logs"`
	offline.Agreement
	NoData bool `json:"no_data"`
}

type diffLog struct {
	Path    string         `json:"path"`
	Entries *offline.Range `json:"entries"`
}

const diffText = `
{{range .Logs}}{{name .Path}} has {{.Entries}}.
{{end}}
{{if .Equal}}They agree on {{.Within}}{{with .Absent}}, but for {{.}} that one of them lacks{{end}}.
  {{- if .NoData}} The data was not compared.{{end}}{{end}}
{{with .Difference}}

They differ at index {{.Index}}, in the {{.In}}:
{{range $i, $entry := .Entries}}  {{name (index $.Logs $i).Path}}\t{{$.Describe .}}
{{end}}

{{if eq .In "term"}}
Raft allows that if one of the two was never committed, and the leader then replaces it.
{{else}}
Raft never gives two entries one index and term. The logs are from different clusters or
recoveries, or one was changed.
{{end}}
To see them:
{{range $.Logs}}  lowtide dump {{word .Path}} --from {{$.Difference.Index}} --to {{$.Difference.Index}} --data
{{end}}{{end}}`

// Describe words one of the two entries that differ.
func (diffReport) Describe(entry offline.Compared) string {
	return fmt.Sprintf("term %d, %s, %s", entry.Term, shortType(entry.Type), offline.ByteSize(int64(entry.Bytes)))
}

func (a *app) diff(ctx context.Context) error {
	return offline.UntilSteady(func() (err error) {
		sides := [2]offline.Side{
			{Keys: a.keys, KeyFlag: "--key-file", NoData: a.noData},
			{Keys: cmp.Or(a.secondKeys, a.keys), KeyFlag: "--second-key-file", NoData: a.noData},
		}
		r := diffReport{NoData: a.noData}
		for i, path := range a.args {
			sides[i].Source, err = offline.Files{FS: disk, Path: offline.StorePath(disk, path), Stage: a.bar.stage}.Open(ctx)
			if err != nil {
				return err
			}
			defer sides[i].Close()
			r.Logs[i] = diffLog{sides[i].Path, held(sides[i].Source)}
		}
		r.Agreement, err = offline.Diff(ctx, sides, a.within)
		if err != nil {
			return err
		}
		if r.Equal == 0 && r.Difference == nil {
			err = fmt.Errorf("there is no index to compare: %s has %s, and %s has %s",
				r.Logs[0].Path, r.Logs[0].Entries, r.Logs[1].Path, r.Logs[1].Entries)
		} else {
			err = a.report(diffText, r)
		}
		return cmp.Or(a.warnOfDamage(sides[0].Source), a.warnOfDamage(sides[1].Source), err, damageIf(r.Difference != nil))
	})
}

// held returns the log's bounds, or nil if it is empty.
func held(log *offline.Source) *offline.Range {
	if log.Entries == 0 {
		return nil
	}
	return new(log.Bounds)
}

var hashCommand = command{
	use: "hash PATH", flags: "from to no-data key-file", run: (*app).hash,
	short: "Print a digest of the log, to compare between machines",
	long: `Print a SHA-256 digest of the entries' indexes, terms, types, data and extensions.
PATH may also be a raft-boltdb file or a backup.
An encrypted store needs --key-file or --no-data.

Healthy nodes hold different ranges of the log, so give each the same --from and
--to. A log that does not reach both is refused.`,
}

type hashReport struct {
	Path       string         `json:"path"`
	FirstIndex uint64         `json:"first_index"`
	LastIndex  uint64         `json:"last_index"`
	Entries    uint64         `json:"entries"`
	NoData     bool           `json:"no_data"`
	SHA256     string         `json:"sha256"`
	Range      *offline.Range `json:"-"`
}

const hashText = `{{.SHA256}}  {{.Range}}{{if .NoData}}, without data{{end}}`

func (a *app) hash(ctx context.Context) error {
	return read(ctx, a.files, func(log *offline.Source) error {
		within, ok := offline.Overlap(a.within, log.Bounds)
		short := a.given("from") && within.First > max(a.within.First, 1) || a.given("to") && within.Last < a.within.Last
		switch {
		case log.Entries == 0:
			return cmp.Or(a.warnOfDamage(log), fmt.Errorf("%s has no entry", log.Path))
		case !ok || short:
			err := fmt.Errorf("%s has only %s: give --from and --to within that", log.Path, held(log))
			return cmp.Or(a.warnOfDamage(log), err)
		}
		sum, hashed, err := offline.Side{Source: log, Keys: a.keys, KeyFlag: "--key-file", NoData: a.noData}.Hash(ctx, within)
		if err != nil {
			return err
		}
		err = a.report(hashText, hashReport{
			log.Path, within.First, within.Last, hashed, a.noData, hex.EncodeToString(sum), &within,
		})
		if !a.json && (!a.given("from") || !a.given("to")) {
			same := fmt.Sprintf("--from %d --to %d", within.First, within.Last)
			if a.noData {
				same += " --no-data"
			}
			a.warn("to compare, run this on another node: lowtide hash %s %s", shellWord(log.Path), same)
		}
		if absent := within.Last - within.First + 1 - hashed; absent > 0 {
			a.warn("the log lacks %s of that range, so the digest matches only one with the same gaps",
				count(absent, "entry", "entries"))
		}
		return cmp.Or(err, a.warnOfDamage(log))
	})
}
