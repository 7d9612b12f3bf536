package seccomp

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func variants() []Profile {
	return []Profile{{}, {TrapReads: true}, {Unwitnessed: true}, {PinnedCPUs: true, Root: true, CountThreads: true}}
}

// A machine runs a compiled filter as the kernel would.
type machine struct{ vm *bpf.VM }

func newMachine(t *testing.T, p Profile) machine {
	t.Helper()
	program, err := p.compile(p.rules())
	if err != nil {
		t.Fatal(err)
	}
	raw := make([]bpf.RawInstruction, len(program)/8)
	if _, err := binary.Decode(program, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	instructions, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	return machine{vm}
}

func (m machine) action(t *testing.T, arch, nr uint32, args ...uint64) uint32 {
	t.Helper()
	words := []uint32{nr, arch, 0, 0}
	for _, arg := range append(args, make([]uint64, 6-len(args))...) {
		words = append(words, uint32(arg), uint32(arg>>32))
	}
	data, _ := binary.Append(nil, binary.BigEndian, words) // the VM loads in network order
	result, err := m.vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(result)
}

func TestNoCallIsInTwoTables(t *testing.T) {
	var names []string
	for _, g := range slices.Concat(allowed, forbidden, absent) {
		if g.why == "" {
			t.Errorf("no reason for %s", g.calls)
		}
		names = append(names, g.names()...)
	}
	for _, w := range slices.Concat(changing(), looking()) {
		names = append(names, w.name)
	}
	slices.Sort(names)
	for i := 1; i < len(names); i++ {
		if names[i] == names[i-1] {
			t.Errorf("%s is listed twice", names[i])
		}
	}
}

func TestNoVariantLetsADangerousCallThrough(t *testing.T) {
	const high = 1 << 40 // bits that the kernel ignores in an int
	for _, p := range variants() {
		m := newMachine(t, p)
		calls := map[string][]uint64{
			"clone3":                {unix.SYS_CLONE3},
			"an unknown call":       {1000},
			"an x32 call":           {1<<30 | unix.SYS_READ},
			"TIOCSTI":               {unix.SYS_IOCTL, 0, unix.TIOCSTI},
			"TIOCSTI, wide":         {unix.SYS_IOCTL, 0, high | unix.TIOCSTI},
			"vsock, wide":           {unix.SYS_SOCKET, high | unix.AF_VSOCK},
			"unshare":               {unix.SYS_UNSHARE, unix.CLONE_NEWUSER},
			"a packet socket":       {unix.SYS_SOCKET, unix.AF_PACKET},
			"SCTP":                  {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP},
			"DCCP":                  {unix.SYS_SOCKET, unix.AF_INET6, unix.SOCK_DCCP},
			"netfilter":             {unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_NETFILTER},
			"a pair of TIPC":        {unix.SYS_SOCKETPAIR, unix.AF_TIPC, unix.SOCK_STREAM},
			"a nested namespace":    {unix.SYS_CLONE, unix.CLONE_NEWUSER | uint64(unix.SIGCHLD)},
			"a family of tomorrow":  {unix.SYS_SOCKET, 200},
			"a listener of its own": {unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_LOG},
		}
		for _, g := range slices.Concat(forbidden, absent) {
			for _, name := range g.names() {
				if nr, ok := number(name); ok {
					calls[name] = []uint64{uint64(nr)}
				}
			}
		}
		for name, call := range calls {
			if m.action(t, nativeArch(), uint32(call[0]), call[1:]...) == unix.SECCOMP_RET_ALLOW {
				t.Errorf("%+v allows %s", p, name)
			}
		}
		if m.action(t, unix.AUDIT_ARCH_I386, 3) == unix.SECCOMP_RET_ALLOW {
			t.Errorf("%+v allows a foreign ABI", p)
		}
	}
}

func TestOnlyRareCallsAreTrapped(t *testing.T) {
	m := newMachine(t, Profile{})
	for _, c := range []struct {
		want uint32
		nr   uint32
		args []uint64
	}{
		{unix.SECCOMP_RET_ALLOW, unix.SYS_READ, nil},
		{unix.SECCOMP_RET_ALLOW, unix.SYS_PRLIMIT64, []uint64{0, unix.RLIMIT_STACK}},
		{unix.SECCOMP_RET_ALLOW, unix.SYS_SECCOMP, []uint64{unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC}},
		{unix.SECCOMP_RET_ALLOW, unix.SYS_IOCTL, []uint64{0, unix.TCGETS}},
		{unix.SECCOMP_RET_ALLOW, unix.SYS_CLONE, []uint64{uint64(unix.SIGCHLD)}},
		{unix.SECCOMP_RET_ALLOW, unix.SYS_OPENAT, []uint64{0, 0, unix.O_RDONLY | unix.O_CLOEXEC}},
		{unix.SECCOMP_RET_USER_NOTIF, unix.SYS_OPENAT, []uint64{0, 0, unix.O_WRONLY}},
		{unix.SECCOMP_RET_USER_NOTIF, unix.SYS_EXECVE, nil},
		{unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS), unix.SYS_CLONE3, nil},
	} {
		if got := m.action(t, nativeArch(), c.nr, c.args...); got != c.want {
			t.Errorf("call %d%v: action %#x, want %#x", c.nr, c.args, got, c.want)
		}
	}
}

func TestADamagedKeptProgramIsCompiledAgain(t *testing.T) {
	dir := t.TempDir()
	want, err := Profile{}.Program(dir)
	kept, _ := filepath.Glob(dir + "/*")
	if err != nil || len(kept) != 1 {
		t.Fatal(kept, err)
	}
	data, _ := os.ReadFile(kept[0])
	data[len(data)-1] ^= 1
	if err := os.WriteFile(kept[0], data, 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := (Profile{}).Program(dir); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got another program, %v", err)
	}
}

func FuzzParseAddress(f *testing.F) {
	f.Add([]byte{unix.AF_INET, 0, 0, 80, 127, 0, 0, 1})
	f.Add([]byte("\x01\x00/run/x\x00junk"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if inet, local := ParseAddress(raw); inet.IsValid() && local != "" || len(local) > len(raw) {
			t.Errorf("%x gives %v and %q", raw, inet, local)
		}
	})
}
