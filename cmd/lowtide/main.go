// Command lowtide looks inside a lowtide store, checks, repairs and backs it up, and
// migrates to and from raft-boltdb. Run "lowtide help" for the commands.
//
// It exits with 0 if all is well, 1 after an error, 2 for a mistake in the command
// line, and 3 if it finds damage, or logs that differ.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
)

const (
	exitFine = iota
	exitError
	exitUsage
	exitDamage
)

// errDamageShown ends a command whose report has said all there is to say.
var errDamageShown = errors.New("damage found")

// app is what the commands share.
type app struct {
	out  *bufio.Writer
	json bool
	bar  bar
	// stable is --stable, in the commands that have it.
	stable string
	// started is set once the command line is accepted. Errors before that are
	// mistakes in it.
	started bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{out: bufio.NewWriter(os.Stdout), bar: newBar(os.Stderr)}
	os.Exit(a.run(ctx))
}

func (a *app) run(ctx context.Context) int {
	cmd, err := a.root().ExecuteContextC(ctx)
	a.bar.clear()
	err = cmp.Or(a.out.Flush(), err)
	switch {
	case err == nil:
		return exitFine
	case !a.started:
		a.warn("%s\nRun \"%s --help\" for usage.",
			strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  "), cmd.CommandPath())
		return exitUsage
	case errors.Is(err, errDamageShown):
		return exitDamage
	case errors.Is(err, context.Canceled):
		a.warn("interrupted")
		return exitError
	case errors.Is(err, lowtide.ErrLocked):
		a.warn("%s: stop the node first", message(err))
		return exitError
	}
	a.warn("%s", message(err))
	if errors.Is(err, lowtide.ErrCorrupt) {
		return exitDamage
	}
	return exitError
}

// message leaves out the names of the packages that err came through.
func message(err error) string {
	return strings.TrimPrefix(strings.TrimPrefix(err.Error(), "migrate: "), "lowtide: ")
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "lowtide",
		Short: "Look inside, check, repair, back up and migrate a lowtide store",
		Long: `Look inside, check, repair, back up and migrate a lowtide store. PATH is the path that
the node gives to Open, often raft.db.

Commands that only read work beside a running node, and on a damaged store.
Commands that write refuse a running node.

Exit status: 0 fine, 1 error, 2 usage, 3 damage found, or logs that differ.`,
		SilenceErrors: true, SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			fmt.Fprintln(os.Stderr, cmd.UsageString())
			return errors.New("no command given")
		},
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = cmp.Or(build.Main.Version, "(devel)")
	}
	root.PersistentFlags().BoolVar(&a.json, "json", false, "report in JSON")
	root.AddCommand(
		a.info(), a.dump(), a.diff(), a.hash(), a.verify(), a.repair(), a.peers(), a.release(),
		a.backup(), a.extract(), a.restore(), a.recover(), a.readdress(), a.migrate(), a.export(), a.bench(),
	)
	return root
}

// command returns a command whose operands are the words of use in capitals, up to
// the first flag.
func (a *app) command(use, short, long string, run func(ctx context.Context, args []string) error) *cobra.Command {
	before, _, _ := strings.Cut(use, " -")
	operands := strings.Fields(before)[1:]
	return &cobra.Command{
		Use: use, Short: short, Long: long,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != len(operands) || slices.Contains(args, "") {
				return fmt.Errorf("%s takes %s", cmd.Name(), strings.Join(operands, " and "))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			a.started = true
			for i, operand := range operands {
				if operand == "PATH" {
					args[i] = storePath(args[i])
				}
			}
			return run(cmd.Context(), args)
		},
	}
}

const snapshotsUsage = "the `DIR` given to snapstore.Open or raft.NewFileSnapshotStore, or snapshots/ in it"

// snapshotsFlag adds the required flag that says where raft's snapshots are.
func snapshotsFlag(cmd *cobra.Command, dir *string) {
	requireFlag(cmd, dir, "snapshots", "", snapshotsUsage)
}

// stableFlag adds the flag that says where raft's term is. Every a.files then has it.
func (a *app) stableFlag(cmd *cobra.Command) {
	cmd.Flags().Var(pathFlag(&a.stable), "stable", "the `STORE` with raft's term and vote, if PATH has only the log")
}

// requireFlag adds a flag that must be given a path.
func requireFlag(cmd *cobra.Command, path *string, name, shorthand, usage string) {
	cmd.Flags().VarP(pathFlag(path), name, shorthand, usage)
	_ = cmd.MarkFlagRequired(name) // the flag exists
}
