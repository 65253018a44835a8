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
	"github.com/lowtide/lowtide/internal/offline"
)

// Each command has a file with its declaration, its report, the template that prints
// the report as text, and the function that calls package offline to fill it in.
var commands = []command{
	infoCommand, dumpCommand, diffCommand, hashCommand, verifyCommand, repairCommand, peersCommand, releaseCommand,
	backupCommand, extractCommand, restoreCommand, recoverCommand, readdressCommand, migrateCommand, exportCommand,
	benchCommand,
}

// command declares one.
type command struct {
	// use has the name, the operands, and then flags. Those outside brackets are required.
	use string
	// flags names all that it takes, among those of options.flagSet.
	flags       string
	short, long string
	run         func(*app, context.Context) error
}

// app is one run of the program.
type app struct {
	options
	out *bufio.Writer
	bar bar
	// accepted is set once the command line is. Errors before that are mistakes in it.
	accepted bool
}

const (
	exitFine = iota
	exitError
	exitUsage
	exitDamage
)

// errDamageShown ends a command whose report has said all there is to say.
var errDamageShown = errors.New("damage found")

func damageIf(found bool) error {
	if found {
		return errDamageShown
	}
	return nil
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	a := &app{out: bufio.NewWriterSize(os.Stdout, 64<<10), bar: newBar(os.Stderr)}
	cmd, err := a.root().ExecuteContextC(ctx)
	a.bar.clear()
	os.Exit(a.status(cmd, cmp.Or(a.out.Flush(), err)))
}

// status tells the user of err, and returns the exit status.
func (a *app) status(cmd *cobra.Command, err error) int {
	switch {
	case err == nil:
		return exitFine
	case !a.accepted:
		a.warn("%s\nRun \"%s --help\" for usage.",
			strings.ReplaceAll(strings.TrimSpace(err.Error()), "\t", "  "), cmd.CommandPath())
		return exitUsage
	case errors.Is(err, errDamageShown):
		return exitDamage
	case errors.Is(err, context.Canceled):
		a.warn("interrupted")
	case errors.Is(err, lowtide.ErrLocked):
		a.warn("%s: stop the node first", message(err))
	case errors.Is(err, lowtide.ErrCorrupt):
		a.warn("%s", message(err))
		return exitDamage
	// A comparison has said itself which of its keys is wrong.
	case errors.Is(err, lowtide.ErrWrongKey) && cmd.Flag("key-file") != nil && cmd.Flag("no-data") == nil:
		a.warn("%s. Give that key with --key-file FILE", message(err))
	default:
		a.warn("%s", message(err))
	}
	return exitError
}

// message leaves out the names of the packages that err came through.
func message(err error) string {
	return strings.TrimPrefix(err.Error(), "lowtide: ")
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
	flags := a.flagSet()
	for _, c := range commands {
		cmd := &cobra.Command{Use: c.use, Short: c.short, Long: c.long, Args: a.accept}
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.run(cmd.Context(), c) }
		for flag := range strings.FieldsSeq(c.flags) {
			cmd.Flags().AddFlag(new(*flags.Lookup(flag))) // a copy, since cobra notes its rules there
		}
		addRules(cmd)
		root.AddCommand(cmd)
	}
	return root
}

// accept takes the operands, and checks what cobra's rules cannot.
func (a *app) accept(cmd *cobra.Command, args []string) error {
	synopsis := cmd.Use[:strings.IndexAny(cmd.Use+"-", "[-")]
	operands := strings.Fields(synopsis)[1:]
	if len(args) != len(operands) || slices.Contains(args, "") {
		return fmt.Errorf("%s takes %s", cmd.Name(), strings.Join(operands, " and "))
	}
	a.args, a.given = args, cmd.Flags().Changed
	a.files.FS, a.files.Path, a.files.Stage = disk, offline.StorePath(disk, args[0]), a.bar.stage
	a.files.Stable = offline.StorePath(disk, a.files.Stable)
	switch snapshots := cmd.Flag("snapshots"); {
	case snapshots == nil || snapshots.Annotations == nil || snapshots.Changed:
	case a.files.IsBackup():
		snapshots.Annotations = nil // not required, since a backup has its own
	case a.files.SnapshotsBeside() != "":
		return fmt.Errorf("%s needs --snapshots: give --snapshots %s if those beside the store are the node's",
			cmd.Name(), shellWord(a.files.SnapshotsBeside()))
	}
	return a.check()
}

func (a *app) run(ctx context.Context, c command) error {
	a.accepted = true
	if err := a.load(); err != nil {
		return err
	}
	return c.run(a, ctx)
}

// collectEarly keeps the heap close to what is in use. That is cheap for a command that
// passes its data through the same few buffers.
func collectEarly() { debug.SetGCPercent(25) }
