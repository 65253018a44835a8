// Command kv is a replicated key-value service on hashicorp/raft and lowtide.
//
// "kv serve" runs one node; its code, the part to copy, is in ./service.
// "kv demo" runs three under load and kills the leader; its code is in ./demo.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/examples/kv/demo"
	"github.com/lowtide/lowtide/examples/kv/service"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	root := &cobra.Command{
		Use:               "kv",
		Short:             "A replicated key-value service on raft and lowtide",
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(service.Command(), demo.Command(), demo.NodeCommand())
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}
