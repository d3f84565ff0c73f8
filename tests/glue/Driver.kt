// The calls of scenario.py, as an app would make them.
import java.io.File
import mobilepack.*

fun show(name: String, shaped: Shaped<*>) {
    val values = List(java.lang.reflect.Array.getLength(shaped.values)) { java.lang.reflect.Array.get(shaped.values, it) }
    println("$name: [${shaped.shape.toList()}, $values]")
}

fun refused(name: String, call: () -> Any) = println("$name: ${runCatching(call).exceptionOrNull()?.message}")

fun main(arguments: Array<String>) {
    fun file(name: String) = File(arguments[0], name)

    val odd = Net3OddNameModel(LocalFile(file("odd.onnx")))
    fun call(
        ids: LongArray = longArrayOf(5, -6, 2147483647),
        mask: BooleanArray = booleanArrayOf(true, false, true),
        padded: ByteArray = byteArrayOf(1, 2, 3, 4, -5, 6),
        kept: Int = 2,
    ) = odd.run(
        in_1 = ids,
        attentionMask = mask,
        attentionMask_1 = Shaped(floatArrayOf(0.1f, 65519f, 3e-8f, -1e-5f, 2049f, 2051f), intArrayOf(2, 3)),
        runner = padded,
        object_1 = doubleArrayOf(0.5),
        kept = intArrayOf(kept),
    )
    val outputs = call()
    show("ids", outputs.inOut)
    show("mask", outputs.attentionMaskOut)
    show("halves", outputs.attentionMaskOut_1)
    show("padded", outputs.runnerOut)
    show("scalar", outputs.objectOut)
    show("none kept", call(kept = 0).runnerOut)
    refused("too big") { call(ids = longArrayOf(1, 2, 2147483648)) }
    refused("too long") { call(ids = LongArray(5)) }
    refused("unequal") { call(mask = BooleanArray(2)) }
    refused("too few") { call(padded = ByteArray(5)) }
    refused("overflow") { call(kept = -1) }
    odd.close()

    val labelled = LabelsModel(LocalFile(file("labels.onnx")))
    val ranked = labelled.classify(floatArrayOf(2f, 1f, 3f, 0f))
    println("logits: ${ranked.map { it.score }}")
    println("probabilities: ${labelled.classify(floatArrayOf(0.125f, 0.5f, 0.125f, 0.25f)).map { it.score }}")
    file("labels.out").writeText((ranked.map { it.label } + ManyModel.LABELS).joinToString("|"))

    file("pictures.txt").readLines().forEachIndexed { number, line ->
        val words = line.uppercase().split(" ")
        val photo = Photo.fromRgb(words[0].toInt(), words[1].toInt(), file("$number.rgb").readBytes())
        val recipe = ImageRecipe(12, 16, Fit.valueOf(words[3]), words[4].toIntOrNull(), Interpolation.valueOf(words[5]), 200)
        file("$number.out").writeBytes(recipe.pixels(photo.upright(words[2].toInt())).bytes())
        if (number == 0) file("model.out").writeBytes(PhotoModel(LocalFile(file("photo.onnx"))).run(photo).imageOut.values)
    }
    System.out.flush()
    Runtime.getRuntime().halt(0)
}
