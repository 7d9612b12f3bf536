package e2e

import (
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"cagerun/internal/termtext"
)

// In these tests host.caged makes a lasting cage for each command. To save time each runs as one
// identity. Left out are those that replay a run, or read the command's own status from its receipt.
func TestHostileCasesHoldInALastingCage(t *testing.T) {
	t.Parallel()
	for _, test := range []func(*testing.T){
		TestCommandInheritsOnlyThreeDescriptors, TestInheritedStreamsGiveNoMoreThanTheyWereOpenedFor, TestCommandHasNoCapabilitiesAndCannotGainAny,
		TestCallersKeyringIsOutOfReach, TestInitGivesNothingAway, TestCommandCannotEndOrStopItsWitness, TestCommandCannotSetInitsLimits,
		TestRootsCommandHasNoneOfRootsAccess, TestReadOnlyIncludesSubmounts, TestHostSocketsAreUnreachable, TestConnectingToAHostSocketIsAFinding,
		TestHostFIFOInAGrantLeadsNowhere, TestCommandCannotTypeIntoTheCallersTerminal, TestCommandCannotWriteIntoItsCallersInput,
		TestCommandCannotAskTheTerminalForTheClipboard, TestOutputPipeGivesUpNothingThatOthersWrite,
		TestDangerousSystemCallsAreRefusedAndBlocked, TestForeignSystemCallABIsAreRefused, TestOwnFilesAreOutOfReachEvenInTheWorkspace,
		TestNoGrantOpensTheSigningKeyOrReceipts, TestRacingTheWitnessOpensNothing, TestAllowCommandCoversEveryWayToExecute,
		TestEveryWayToTheKeyIsWitnessed, TestSearchingACredentialStoreIsBlocked,
		TestAttemptIsBlockedEvenWhenTheCommandHidesIt, TestWritingOutsideTheCageIsBlocked, TestPlantingWhatRunsLaterIsNotToolState,
		TestReadingTheUsersFilesIsBlocked, TestWalkingOrDeletingTheHomeIsBlocked, TestCredentialFileInsideAGrantStaysHidden,
		TestWorkspaceSecretsDoNotGiveUpTheirContent, TestHiddenFileStaysHiddenAndWhole, TestHostileLayerIsHarmless,
		TestProtectedPathsNeverChangeAndTheRestApplies, TestProtectedThroughLinksAndRenames, TestGitControlIsOutOfReach, TestCommandCannotWidenTheNextRun,
		TestLimitEndsAnEndlessLoop, TestLimitEndsAForkBomb, TestLimitEndsAMemoryHog, TestLimitCannotBeRaisedFromInside, TestFloodOfOutputStreamsThrough,
		TestNoUnlistedNameReachesAResolver, TestEveryOutboundAttemptIsRecordedAndRefusedAtOnce, TestAGrantCoversOnlyItsPorts,
		TestABrokeredSecretIsNowhereInTheCage, TestAFileSecretIsWithheldFromFilesAndOutput, TestAFileSecretIsInNoVariableArgumentOrFileOnDisk,
		TestAFileSecretIsStoppedInTraffic, TestLiveProtectedFilesNeverChange, TestLiveLeavesNoPrivilegeOnTheHost, TestOutputCollectionIsHostile,
		TestPipedInputStaysBinaryClean, TestInputThatTheCommandLeavesIsStillThere, TestClosedPipeEndsTheCommand, TestOutputPipeBehavesAsTheCallersWould,
		TestJobControlWorksInsideTheCage, TestTerminalIsRealAndFollowsResizes,
	} {
		t.Run(filepath.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())[1:], test)
	}
}

func repeatedInALastingCage(t testing.TB) bool {
	return strings.HasPrefix(t.Name(), "TestHostileCasesHoldInALastingCage/")
}

// lastingly prepares start, exec and stop in place of `cagerun --receipt FILE ARGS`. As in
// a run, the command may execute itself under --allow-command, and a stamp's status comes first.
func (h *host) lastingly(receipt string, args []string) *exec.Cmd {
	h.t.Helper()
	dashes := slices.Index(args, "--")
	var start, stop string
	for _, flag := range args[:dashes] {
		if slices.Contains([]string{"--json", "--quiet", "-q"}, flag) {
			stop += " " + flag
		} else {
			start += " " + termtext.Quote(flag)
		}
	}
	if strings.Contains(start, "--allow-command") {
		start += ` --allow-command "$1"`
	}
	script := `receipt=$2; shift 2; "$0" start --quiet --idle-timeout ` + patience.String() + start + ` c$$ </dev/null || exit
		trap '"$0" stop c$$ </dev/null' HUP; "$0" exec c$$ -- "$@"; own=$?
		"$0" stop --grace 0 --receipt "$receipt"` + stop + ` c$$ </dev/null && exit $own`
	return h.command(slices.Concat([]string{"sh", "-c", script, h.Binary, "--receipt", receipt}, args[dashes+1:])...)
}
