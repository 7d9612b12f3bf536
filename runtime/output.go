package runtime

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"cagerun/policy"
	"cagerun/receipt"
	"cagerun/rootfs"
)

// Limits on the output folder. Every file becomes a row of the receipt.
const (
	defaultOutputSize = 1 << 30
	maxOutputEntries  = 50_000
	maxOutputName     = 1024
)

// An output is the folder of --output: memory during the run, so that it cannot
// fill a drive, and copied out afterwards. Its methods work on nil.
type output struct {
	run  *run
	dir  string // on the host, free of links
	size int64
	// limit is the finding for an overflow.
	limit policy.Finding
}

// openOutput checks the destination before anything runs, and makes nothing there yet.
func (r *run) openOutput(plan *rootfs.Plan) (*output, error) {
	if r.Policy.Output == "" {
		return nil, nil //nolint:nilnil // the run has none
	}
	l := plan.Layout
	dir, steered := plan.Destination(r.Policy.Output)
	existing := dir
	for !l.OnHost(existing) {
		existing = filepath.Dir(existing)
	}
	var err error
	switch {
	case r.Policy.Live:
		err = errors.New("it makes the project read-only, and --live writes straight to it; choose one")
	case steered:
		err = errors.New("a link in the project decides where it leads; name the folder itself")
	case policy.Within(l.Home, dir), r.Scratch == nil && l.Workspace != "" && policy.Within(l.Workspace, dir):
		err = errors.New("it holds your home or the project, whose files would be replaced; name a folder of its own, such as out")
	case l.InStore(dir):
		err = errors.New("it is a credential store, or cagerun's own")
	default:
		err = unix.Access(existing+"/", unix.W_OK)
	}
	if err != nil {
		return nil, policy.Usagef("--output %s: %w", policy.Quote(r.Policy.Output), err)
	}

	// It counts as memory, and must overflow before the command runs out of that.
	o := &output{run: r, dir: dir, size: cmp.Or(r.Policy.Disk, defaultOutputSize)}
	hint := "--disk " + strconv.FormatInt(o.size>>19, 10) + "m"
	if half := r.limits.Memory / 2; half < o.size {
		o.size, hint = half, "--memory "+strconv.FormatInt(half>>18, 10)+"m"
	}
	o.limit = policy.Finding{Rule: policy.DiskLimit, Hint: hint, Target: fmt.Sprintf("%s or %d files of output", policy.Size(o.size), maxOutputEntries)}
	inside, err := plan.AddOutput(o.size, maxOutputEntries)
	plan.Env = append(plan.Env, "CAGERUN_OUTPUT="+inside)
	return o, err
}

// check ends a run whose output has overflowed.
func (o *output) check() {
	if o != nil && o.run.ending.limit == "" && rootfs.OutputFull() {
		o.run.judge.Find(o.limit)
		o.run.ending.limit = receipt.Signalled
		o.run.killAll()
	}
}

// An outputFile is a regular file that the dead cage left.
type outputFile struct {
	name       string
	executable bool
}

// survey hashes and judges the files, for collect. Links, FIFOs and the like are
// left out: whoever opens the output later would follow or wait on them.
func (o *output) survey(rec *receipt.Receipt) (files []outputFile, err error) {
	if o == nil {
		return nil, nil
	}
	r, room, skipped := o.run, o.size, 0
	err = filepath.Walk(rootfs.Output, func(path string, info fs.FileInfo, err error) error {
		name := path[min(len(path), len(rootfs.Output)+1):]
		switch {
		case err != nil:
			return err
		case len(name) > maxOutputName && info.IsDir():
			skipped++
			return fs.SkipDir
		case info.IsDir():
			return nil
		case !info.Mode().IsRegular():
			skipped++
			return nil
		case info.Size() > room: // holes and hard links take no memory, but would take the drive
			r.judge.Find(o.limit)
			return nil
		}
		room -= info.Size()
		sum, leaked, err := o.read(path)
		rec.Outputs = append(rec.Outputs, receipt.Output{Path: name, Size: info.Size(), SHA256: sum})
		to := filepath.Join(o.dir, name)
		switch rule := r.staging.stage.Protects(to); {
		case leaked != "":
			r.judge.Find(policy.Finding{Rule: policy.SecretLeak, Target: leaked + " in the output file " + name})
		case rule != "" || r.layout.InStore(to):
			r.judge.Find(policy.Finding{Rule: cmp.Or(rule, policy.OutsideCage), Target: to})
		default:
			files = append(files, outputFile{name, info.Mode()&0o100 != 0})
		}
		return err
	})
	if skipped > 0 {
		r.Warn(fmt.Sprintf("left %d entries out of the output: only regular files are collected, with paths of up to %d bytes", skipped, maxOutputName))
	}
	return files, err
}

func (o *output) read(path string) (sum, leaked string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	hash := sha256.New()
	if leaks := o.run.network.leakCheck(); leaks != nil {
		leaked, _ = leaks(io.MultiReader(strings.NewReader(path+"\n"), io.TeeReader(file, hash)))
	}
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), leaked, err
}

// collect copies the files out, unless the run is BLOCKED for more than
// protected paths.
func (o *output) collect(files []outputFile) error {
	if o == nil || o.run.NeverApply && !o.run.Throwaway {
		return nil
	}
	for _, f := range o.run.judge.Verdict().Findings {
		if f.Stamp.Worse(policy.Held) && !f.Rule.ProtectsPath() {
			if len(files) > 0 {
				o.run.Warn("the output is withheld, because the run is BLOCKED")
			}
			return nil
		}
	}
	root, err := openFolders("/", o.dir[1:])
	if err != nil {
		return fmt.Errorf("collect the output into %q: %w", o.dir, err)
	}
	defer root.Close()
	var first error
	for _, f := range files {
		if err := f.deliver(rootfs.FDPath(int(root.Fd()))); err != nil && first == nil {
			first = fmt.Errorf("collect the output file %q into %q: %w", f.name, o.dir, err)
		}
	}
	return first
}

// openFolders makes the folders of rel below top, and follows no link among them.
func openFolders(top, rel string) (*os.File, error) {
	if rel == "." {
		return os.Open(top)
	}
	above, err := openFolders(top, filepath.Dir(rel))
	if err != nil {
		return nil, err
	}
	defer above.Close()
	_ = unix.Mkdirat(int(above.Fd()), filepath.Base(rel), 0o777) // the open says if it matters
	fd, err := unix.Openat(int(above.Fd()), filepath.Base(rel), unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("make the folder %q: %w", rel, err)
	}
	return os.NewFile(uintptr(fd), rel), nil
}

// deliver replaces a file of the same name in one step, and never writes through it.
func (f outputFile) deliver(top string) error {
	dir, err := openFolders(top, filepath.Dir(f.name))
	if err != nil {
		return err
	}
	defer dir.Close()
	from, err := os.Open(filepath.Join(rootfs.Output, f.name))
	if err != nil {
		return err
	}
	defer from.Close()
	at, mode := rootfs.FDPath(int(dir.Fd()))+"/", fs.FileMode(0o666)
	if f.executable {
		mode = 0o777
	}
	to, err := os.OpenFile(at+".cagerun-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return errors.Unwrap(err)
	}
	_, err = io.Copy(to, from)
	if err = cmp.Or(err, to.Close()); err == nil {
		err = unix.Rename(to.Name(), at+filepath.Base(f.name))
	}
	if err != nil {
		_ = os.Remove(to.Name())
	}
	return err
}
