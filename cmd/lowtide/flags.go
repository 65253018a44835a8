package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/vfs"
)

var disk vfs.OS

// options is the command line. A flag means the same in every command that takes it.
type options struct {
	args  []string
	given func(flag string) bool
	json  bool

	files                  offline.Files
	output, peersFile      string
	keyFile, secondKeyFile string
	keys, secondKeys       lowtide.KeyWrapper // from those files

	within       offline.Range
	since, until time.Time
	types        []string
	tail         uint64
	follow, data bool
	noData       bool
	history      bool

	target                   offline.Target
	apply, acceptLoss, newID bool
	migration                offline.Migration
	commits                  uint64
}

// flagSet returns every flag of every command.
func (o *options) flagSet() *pflag.FlagSet {
	o.within, o.commits = offline.WholeLog, 1000
	f := new(pflag.FlagSet)

	f.Func("snapshots", "the `DIR` given to snapstore.Open or raft.NewFileSnapshotStore, or snapshots/ in it",
		into(&o.files.Snapshots, parsePath))
	f.Func("stable", "the `STORE` with raft's term and vote, if PATH has only the log", into(&o.files.Stable, parsePath))
	f.FuncP("output", "o", "the `FILE` to write, or - for standard output", into(&o.output, parsePath))
	f.StringVar(&o.keyFile, "key-file", "", "the `FILE` with the encryption key: 32 bytes, raw, in hexadecimal or in base64")
	f.StringVar(&o.secondKeyFile, "second-key-file", "", "the `FILE` with the key of the second PATH, if that is another")

	f.Func("from", "the first `INDEX` (default: the log's first)", into(&o.within.First, parseCount))
	f.Func("to", "the last `INDEX` (default: the log's last)", into(&o.within.Last, parseCount))
	f.Func("since", "only entries stored at or after this `TIME`", into(&o.since, parseTime))
	f.Func("until", "only entries stored at or before this `TIME`", into(&o.until, parseTime))
	f.Func("type", "only entries of these `TYPES`: "+strings.Join(typeNames, ", "), o.addTypes)
	f.Func("tail", "list only the last `N` of the entries that the other flags select", into(&o.tail, parseCount))
	f.BoolVarP(&o.follow, "follow", "f", false, "go on listing what a running node stores, until interrupted")
	f.BoolVar(&o.data, "data", false, "show each entry's data and extensions")
	f.BoolVar(&o.noData, "no-data", false, "take only each entry's index, term, type and size, which needs no key")
	f.BoolVar(&o.history, "history", false, "also list the earlier memberships")

	f.Func("peers", "a peers.json `FILE`, such as "+examplePeers, into(&o.peersFile, parsePath))
	f.Func("to-index", "keep the log up to index `N`, and drop the rest", into(&o.target.ToIndex, parseCount))
	f.Func("to-time", "drop what was stored after `T`: a time, in UTC unless it has a zone, or an age",
		into(&o.target.ToTime, parseTime))
	f.BoolVar(&o.newID, "new-id", false, "allow a voter whose ID the cluster never had")
	f.BoolVar(&o.apply, "apply", false, "make the change, and not a dry run of it")
	f.BoolVar(&o.acceptLoss, "accept-data-loss", false, "allow a change that loses some of what the node has stored")

	m := &o.migration
	f.BoolVar(&m.DryRun, "dry-run", false, "read everything and check for room, but write nothing")
	f.BoolVar(&m.LeaveBuckets, "leave-buckets", false,
		"migrate a bolt file that also has the program's own buckets, which stay in the old file")
	f.Func("time-format", "msgpack's time `FORMAT`, old or new (default: the one that was migrated, or old)",
		into(&m.TimeFormat, parseTimeFormat))
	f.StringArrayVar(&m.Uint64Keys, "uint64-key", nil,
		"in a store that came from raft-wal, a `KEY` that the program sets with SetUint64")
	f.StringArrayVar(&m.Keys, "bytes-key", nil, "like --uint64-key, a `KEY` with 8 bytes that it sets with Set")

	f.Func("commits", "time at most `N` commits for each size of batch (default 1000)", into(&o.commits, parseCount))
	return f
}

// into returns the function that sets a flag.
func into[T any](target *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*target, err = parse(text)
		return err
	}
}

// addRules tells cobra what it can check or complete of a command's flags.
func addRules(cmd *cobra.Command) {
	words := strings.Fields(cmd.Use)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(words, "--"+flag.Name) || slices.Contains(words, "-"+flag.Shorthand) {
			_ = cmd.MarkFlagRequired(flag.Name) // the flag exists
		}
	})
	if cmd.Flag("to-index") != nil {
		cmd.MarkFlagsMutuallyExclusive("to-index", "to-time")
	}
	types := cobra.FixedCompletions(typeNames, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("type", types) // it fails for a command without that flag
}

// check refuses values that make no sense.
func (o *options) check() error {
	switch {
	case o.within.First > o.within.Last:
		return fmt.Errorf("--from %d is above --to %d", o.within.First, o.within.Last)
	case !o.until.IsZero() && o.since.After(o.until):
		return fmt.Errorf("--since %s is after --until %s", timeText(o.since), timeText(o.until))
	case o.given("to-index") && o.target.ToIndex == 0, o.given("to-time") && o.target.ToTime.IsZero():
		return errors.New("that point is before the first entry, so nothing would be kept")
	case o.commits == 0:
		return errors.New("--commits must be at least 1")
	case meansStdout(o.output) && isatty.IsTerminal(os.Stdout.Fd()):
		return errors.New("that output is not for a terminal: send standard output to a file or a pipe")
	}
	return nil
}

// load reads the key files.
func (o *options) load() (err error) {
	o.keys, err = readKeyFile("--key-file", o.keyFile)
	if err == nil {
		o.secondKeys, err = readKeyFile("--second-key-file", o.secondKeyFile)
	}
	return err
}

// readKeyFile returns nil for no path. Its errors do not repeat the path, which may be
// the key itself, given in place of its file.
func readKeyFile(flag, path string) (lowtide.KeyWrapper, error) {
	if path == "" {
		return nil, nil
	}
	var key []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		key, err = offline.ReadKey(file)
	}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		err = named.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return lowtide.StaticKeys(key)
}

// commandLine returns a command for the user to run next, on the same node.
func (o *options) commandLine(command string) string {
	line := "lowtide " + command + " " + shellWord(o.files.Path)
	if o.files.Stable != "" {
		line += " --stable " + shellWord(o.files.Stable)
	}
	return line + " --snapshots " + shellWord(cmp.Or(o.files.Snapshots, o.files.SnapshotsBeside(), "DIR"))
}
