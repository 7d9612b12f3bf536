package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"cagerun/internal/termtext"
	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/runtime"
	"cagerun/service/job"
	"cagerun/vet"
	"cagerun/vet/snippet"
)

func vetCommand(c *caller) *cobra.Command {
	cmd := &cobra.Command{
		Use: "vet [flags] FILE|-", Short: "Say what a Python, JavaScript or shell snippet will do, before you paste it",
		Example: "  cagerun vet snippet.py\n  wl-paste | cagerun vet --language shell -",
		Args:    cobra.ExactArgs(1), DisableFlagsInUseLine: true,
	}
	language := cmd.Flags().String("language", "", "the `LANGUAGE`, if the snippet does not show it: python, javascript or shell")
	flags, out := addPolicyFlags(cmd), addOutputFlags(cmd, c)
	cmd.Flags().Lookup("json").Usage = "print the receipt alone, on stdout"
	var model vet.Model
	cmd.Flags().StringVar(&model.URL, "explain-url", "", "also have the OpenAI-compatible API at `URL` word the findings")
	cmd.Flags().StringVar(&model.Name, "explain-model", "", "the `NAME` of that API's model")
	// A snippet has no project, and serves nobody.
	pointless := []string{
		"publish", "allow-socket", "audit", "hold", "live", "contest-limit", "lasting-home", "seed-home", "lock-deps", "allow-only", "allow-override", "baseline",
		"workdir", "output", "machine",
	}
	for _, name := range pointless {
		cmd.Flags().Lookup(name).Hidden = true
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, name := range pointless {
			if cmd.Flags().Changed(name) {
				return policy.Usagef("--%s has no meaning for a snippet", name)
			}
		}
		source, err := readSnippet(args[0], *language)
		if err != nil {
			return err
		}
		req, err := c.request(nil)
		if err != nil {
			return err
		}
		setup, err := snippetSetup(req, flags, model)
		if err != nil {
			return err
		}
		req.Policy = setup.Policy
		result, err := out.vet(cmd.Context(), req, source, setup.Model)
		if err != nil {
			return err
		}
		return exitStatus(result.Status())
	}
	out.offerService(cmd)
	return cmd
}

// snippetSetup gives the policy of a check, and the model if the flags or the environment name one.
func snippetSetup(req *runtime.Request, flags *policyFlags, model vet.Model) (setup job.Setup, err error) {
	flags.profile = cmp.Or(flags.profile, policy.SnippetProfile)
	if setup.Policy, err = flags.policy(req.Dir, req.Home, req.ConfigDir); err != nil {
		return setup, err
	}
	if setup.Policy.Profile != policy.SnippetProfile {
		return setup, policy.Usagef("vet needs a profile that extends %s, and %s does not", policy.SnippetProfile, flags.profile)
	}
	model.URL, model.Name = cmp.Or(model.URL, os.Getenv("CAGERUN_EXPLAIN_URL")), cmp.Or(model.Name, os.Getenv("CAGERUN_EXPLAIN_MODEL"))
	model.Key = os.Getenv("CAGERUN_EXPLAIN_KEY")
	if model.URL != "" {
		setup.Model, err = &model, model.Validate()
	}
	return setup, err
}

// serverChecks is snippetSetup for a server. No config.yaml can change the snippet profile.
func serverChecks() (job.Setup, error) {
	return snippetSetup(&runtime.Request{}, &policyFlags{noConfig: true}, vet.Model{})
}

func readSnippet(name, language string) (snippet.Source, error) {
	from := os.Stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return snippet.Source{}, policy.Usagef("%w", err)
		}
		defer file.Close()
		from = file
	}
	raw, err := io.ReadAll(io.LimitReader(from, snippet.MaxSource+1))
	if err != nil {
		return snippet.Source{}, policy.Usagef("%w", err)
	}
	source, err := snippet.Prepare(raw, snippet.Origin{Name: name, Language: language})
	if _, unclear := errors.AsType[*snippet.UnclearLanguageError](err); unclear {
		err = fmt.Errorf("%w\nanswer with --language", err)
	}
	return source, err
}

// vet checks a snippet and reports it. As with run, a failure after the stamp
// is printed, and only turns a status of 0 into an error.
func (o *outputFlags) vet(ctx context.Context, req *runtime.Request, source snippet.Source, model *vet.Model) (*runtime.Result, error) {
	copyTo, err := o.destination()
	if err != nil {
		return nil, err
	}
	result, err := o.checkSnippet(ctx, req, source, model)
	if err != nil {
		return nil, err
	}
	r := result.Receipt
	if copyTo != nil {
		err = copyTo.Write(r)
	}
	if o.json {
		err = errors.Join(err, printJSON(r.JSON()))
	} else {
		printLines(os.Stdout, "", *r.CageOutput)
		if !o.quiet || r.Stamp != policy.Passed {
			printSummary(os.Stderr, r)
			printAdvice(os.Stderr, r)
		}
	}
	if source.Omitted > 0 && !o.json { // also with --quiet: the stamp is not about the whole paste
		fmt.Fprintln(os.Stderr, "\nThe rest of the paste was taken for prose or output. The stamp is for this text alone:")
		printLines(os.Stderr, "  ", source.Text)
	}
	if report(err) != 0 {
		result.Own = 1
	}
	return result, nil
}

// replayCheck vets the source that a receipt records, under its policy.
func (o *outputFlags) replayCheck(ctx context.Context, earlier *receipt.Receipt) error {
	asked, err := earlier.Invocation()
	if err != nil {
		return err
	}
	language, err := snippet.ParseLanguage(earlier.Language)
	if err != nil {
		return err
	}
	req, err := o.request(nil)
	if err != nil {
		return err
	}
	req.Policy = asked.Policy
	result, err := o.vet(ctx, req, snippet.Source{Text: asked.Source, Language: language}, nil)
	if err != nil {
		return err
	}
	return o.endReplay(earlier, result)
}

// printLines prints text from a snippet with all but its tabs and line ends escaped.
func printLines(out io.Writer, indent, text string) {
	var lines strings.Builder
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\t")
		for i, cell := range cells {
			cells[i] = termtext.Printable(cell)
		}
		lines.WriteString(indent + strings.Join(cells, "\t") + "\n")
	}
	fmt.Fprint(out, lines.String())
}

// printAdvice explains each rule once, at the first line that met it.
func printAdvice(out io.Writer, r *receipt.Receipt) {
	lines, explained := strings.Split(r.Source, "\n"), map[policy.Rule]bool{}
	for _, f := range r.Findings {
		if explained[f.Rule] {
			continue
		}
		explained[f.Rule] = true
		fmt.Fprintf(out, "\n%s\n", f.Rule)
		if f.Line > 0 && f.Line <= len(lines) {
			printLines(out, fmt.Sprintf("  %d | ", f.Line), fmt.Sprintf("%.200s", strings.TrimSpace(lines[f.Line-1])))
		}
		fmt.Fprintf(out, "  %s\n", f.Explanation)
		if f.Replacement != "" {
			fmt.Fprintln(out, "  Instead:")
			printLines(out, "    ", f.Replacement)
		}
	}
	for _, n := range r.Notes {
		if n.Kind == policy.Parameter {
			printLines(out, "  note: ", "whoever calls this function chooses the path or host on "+n.Target)
		}
	}
	if m := r.ModelExplanation; m != nil {
		fmt.Fprintf(out, "\nAs worded by the model %s, with no bearing on the stamp:\n", termtext.Printable(m.Model))
		printLines(out, "  > ", m.Text)
	}
}
