/**
 * Resource edit form. It can preview effects before saving, and never overwrites a concurrent
 * change.
 */
import type { ComponentChildren, VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import { isConflict } from "../../api/client.ts";
import { formatDiffLines } from "../../api/diff.ts";
import { computeEtag } from "../../api/version.ts";
import { refreshAllQueries } from "../loading.ts";
import { mergeEdits } from "../merge.ts";
import { DialogButton, type DialogButtonProps, Notices } from "./action.tsx";
import { useAmountFormatter } from "./currency.ts";
import { DialogForm, type DialogOutcome } from "./dialog.tsx";
import { scrollIntoView } from "./form.tsx";
import type { FormValues } from "./form-values.ts";
import { Changes } from "./layout.tsx";

interface EditorProps<Resource, Body> {
  /** Undefined when creating a resource. */
  resource: Resource | undefined;
  refetchResource(values: FormValues): Promise<Resource>;
  /**
   * Returns the fields of `resource` that the form edits, in the format that `parseForm` returns.
   */
  toFormBody(resource: Resource): Body;
  parseForm(values: FormValues): Body;
  /** Renders the effects of `body`. Resolving to undefined skips the review step. */
  previewChanges?(
    body: Body,
    values: FormValues,
    base: Resource | undefined,
  ): Promise<VNode | undefined>;
  /** Set if most edits have nothing to review. The button then reads "Save" from the start. */
  isReviewConditional?: boolean;
  saveResource(
    body: Body,
    expected: Resource | undefined,
    values: FormValues,
  ): Promise<DialogOutcome>;
  children(body: Body | undefined): ComponentChildren;
}

function Editor<Resource extends object, Body>(props: EditorProps<Resource, Body>) {
  const {
    resource,
    refetchResource,
    toFormBody,
    parseForm,
    previewChanges,
    saveResource,
    children,
  } = props;
  const formatAmount = useAmountFormatter();
  const [editState, setEditState] = useState({
    base: resource,
    draft: resource && toFormBody(resource),
    conflicts: [] as string[],
  });
  const [remoteResource, setRemoteResource] = useState<Resource>();
  const [effects, setEffects] = useState<{ serializedForm: string; preview: VNode }>();
  const { base } = editState;
  const editCount = useRef(0);

  function showConflict(current: Resource): undefined {
    setRemoteResource(current);
    refreshAllQueries();
  }

  function handleInput() {
    editCount.current++;
    setEffects(undefined);
  }

  async function submitEdit(values: FormValues): Promise<DialogOutcome | undefined> {
    const [body, previousEditCount] = [parseForm(values), editCount.current];
    if (base && remoteResource && values.getBoolean("merge")) {
      const { merged, conflicts } = mergeEdits(
        toFormBody(base),
        body,
        toFormBody(remoteResource),
        formatAmount,
      );
      setEditState({ base: remoteResource, draft: merged, conflicts });
      return void setRemoteResource(undefined);
    }
    const serializedForm = JSON.stringify([values.getText("id"), body]);
    if (previewChanges && effects?.serializedForm !== serializedForm) {
      const current = base && (await refetchResource(values));
      if (base && current && computeEtag(current) !== computeEtag(base))
        return showConflict(current);
      const preview = await previewChanges(body, values, base);
      if (editCount.current !== previousEditCount) return undefined;
      if (preview) return void setEffects({ serializedForm, preview });
    }
    return saveResource(body, base, values).catch(async (error: unknown) => {
      if (!isConflict(error)) throw error;
      setEffects(undefined);
      return showConflict(await refetchResource(values));
    });
  }

  const actionLabel = resource ? "Save" : "Create";
  return (
    <DialogForm
      submitLabel={
        previewChanges && !effects && !props.isReviewConditional ? "Review" : actionLabel
      }
      runAction={submitEdit}
    >
      <div class="fields" key={base && computeEtag(base)} onInput={handleInput}>
        {children(editState.draft)}
      </div>
      <Notices
        messages={editState.conflicts.map(
          (conflict) => `You both changed this, and the form now has theirs. ${conflict}`,
        )}
      />
      {effects && (
        <section class="fields" aria-label="Effects" ref={scrollIntoView}>
          {effects.preview}
        </section>
      )}
      {remoteResource && (
        <div class="error" role="alert" ref={scrollIntoView}>
          <p>Someone else has changed this, so nothing was saved.</p>
          <Changes lines={formatDiffLines(base, remoteResource, formatAmount)} />
          <button type="submit" name="merge" value="true">
            Merge with my edit
          </button>
        </div>
      )}
    </DialogForm>
  );
}

export function EditAction<Resource extends object, Body>({
  label,
  variant,
  title,
  isWide,
  ...editor
}: DialogButtonProps & EditorProps<Resource, Body>) {
  return (
    <DialogButton {...{ label, variant, title, isWide }}>
      <Editor {...editor} />
    </DialogButton>
  );
}
