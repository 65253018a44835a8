package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

type hashReport struct {
	Path       string `json:"path"`
	FirstIndex uint64 `json:"first_index"`
	LastIndex  uint64 `json:"last_index"`
	Entries    uint64 `json:"entries"`
	NoData     bool   `json:"no_data"`
	SHA256     string `json:"sha256"`
}

func (a *app) hash() *cobra.Command {
	var flags compareFlags
	var key keyFile
	cmd := a.command("hash PATH", "Print a digest of the log, to compare between machines",
		`Print a SHA-256 digest of the entries' indexes, terms, types, data and extensions.
PATH may also be a raft-boltdb file or a backup.
An encrypted store needs --key-file or --no-data.

Healthy nodes hold different ranges of the log, so give each the same --from and
--to. A log that does not reach both is refused.`,
		func(ctx context.Context, args []string) error {
			keys, err := key.read()
			if err != nil {
				return err
			}
			return read(ctx, a.files(args[0], ""), func(log *offline.Source) error {
				return a.showHash(ctx, log, keys, flags)
			})
		})
	flags.addFlags(cmd)
	key.addFlag(cmd)
	return cmd
}

func (a *app) showHash(ctx context.Context, log *offline.Source, keys lowtide.KeyWrapper, flags compareFlags) error {
	path := log.Path
	within, ok := offline.Overlap(flags.within, log.Bounds)
	switch {
	case log.Entries == 0:
		return cmp.Or(a.warnOfDamage(log), fmt.Errorf("%s has no entry", path))
	case !ok || flags.hasFirst && within.First > max(flags.within.First, 1) || flags.hasLast &&
		within.Last < flags.within.Last:
		return cmp.Or(a.warnOfDamage(log), fmt.Errorf("%s has only %s: give --from and --to within that", path, held(log)))
	}

	r := hashReport{Path: path, FirstIndex: within.First, LastIndex: within.Last, NoData: flags.noData}
	side := offline.Side{Source: log, Keys: keys, KeyFlag: "--key-file", NoData: flags.noData}
	sum, hashed, err := side.Hash(ctx, within)
	if err != nil {
		return err
	}
	r.Entries, r.SHA256 = hashed, hex.EncodeToString(sum)
	if err := a.report(r, func() { a.printHash(r, within, flags) }); err != nil {
		return err
	}
	if absent := within.Last - within.First + 1 - r.Entries; absent > 0 {
		a.warn("the log lacks %s of that range, so the digest matches only one with the same gaps",
			count(absent, "entry", "entries"))
	}
	return a.warnOfDamage(log)
}

func (a *app) printHash(r hashReport, within offline.Range, flags compareFlags) {
	what, same := entriesOf(&within).String(), fmt.Sprintf("--from %d --to %d", r.FirstIndex, r.LastIndex)
	if r.NoData {
		what, same = what+", without data", same+" --no-data"
	}
	a.printf("%s  %s\n", r.SHA256, what)
	if !flags.hasFirst || !flags.hasLast {
		a.warn("to compare, run this on another node: lowtide hash %s %s", shellWord(r.Path), same)
	}
}
