package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

func init() { topics["install"] = install }

// webTools are what a TypeScript project usually installs.
const webTools = "jest@29.7.0 eslint@8.57.1 typescript@5.8.3 webpack@5.99.9 rxjs@7.8.2 date-fns@2.30.0 lodash@4.17.21 ramda@0.30.1 moment@2.30.1"

// install times `npm ci` from a warm cache, until the files are in the tree and cagerun has ended.
func install(b *bench) {
	s := b.realProject("npm minimist 1.2.8 " + webTools)
	count := func() int { return must(strconv.Atoi(s.run("sh", "-c", "find node_modules -type f | wc -l"))) }
	files := count()
	fresh := func(install contender) contender {
		return func() time.Duration {
			took := s.idly("node_modules", install)()
			if found := count(); found != files {
				failf("%d of %d files were installed", found, files)
			}
			return took
		}
	}
	argv := strings.Fields("npm ci --offline --ignore-scripts --no-audit --no-fund")
	times := b.race(5, fresh(s.caged(argv...)), fresh(s.live(argv...)), fresh(s.timed(argv...)), s.idly("node_modules", s.onBareOverlay(argv...)))
	for i, mode := range []string{"staged", "live"} {
		b.ratio(fmt.Sprintf("`npm ci` of %d files from a warm cache, %s", files, mode), times[i], "native", times[2], 1.15)
	}
	b.ratio("the same on a bare overlay, with no cage", times[3], "native", times[2], noTarget)
}

// realProject makes a site that works in a project of scripts/real-project, which takes these arguments.
func (b *bench) realProject(source string) *site {
	s := b.user()
	tool("cp", "-a", tool(append([]string{"scripts/real-project"}, strings.Fields(source)...)...)+"/.", s.home)
	check(s.Own(s.home))
	s.work = s.path("~/src/app")
	s.env = append(s.env, "PWD="+s.work)
	s.run("sh", "-ec", "git init -q; echo node_modules >>.git/info/exclude; git add .; git -c gc.auto=0 commit -qm Import")
	return s
}

// idly first moves a job's folder out of the project, and waits until the drive is idle: one contender's
// writing would slow the next. It is not removed, because ext4 spends time passing over inodes
// that were freed lately.
func (s *site) idly(dir string, job contender) contender {
	return func() time.Duration {
		if err := os.Rename(s.path(dir), must(os.MkdirTemp(s.home, "aside"))+"/files"); !os.IsNotExist(err) {
			check(err)
		}
		s.run("sync", "-f", ".")
		return job()
	}
}
