package service

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// notify tells systemd the state of the service, if systemd has asked.
func (s *Server) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		s.Warn("notify systemd: " + err.Error())
	}
}

// feedWatchdog shows systemd, until done, that the server is not stuck.
func (s *Server) feedWatchdog(done <-chan struct{}) {
	patience, _ := daemon.SdWatchdogEnabled(false) // 0 if there is none
	for beat := time.Tick(patience / 3); ; {
		select {
		case <-beat:
			s.notify(daemon.SdNotifyWatchdog)
		case <-done:
			return
		}
	}
}

// reload examines the host again and replaces the warm cages. Jobs run on.
func (s *Server) reload(ctx context.Context) {
	s.notify(daemon.SdNotifyReloading)
	s.fillPool(ctx, s.runs)
	if err := s.examineHost(); err != nil {
		s.Warn("reload: " + err.Error())
	}
	s.notify(daemon.SdNotifyReady)
}
